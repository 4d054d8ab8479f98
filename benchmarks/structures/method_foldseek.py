"""Foldseek on the library's extra `structure`."""

import shutil

import pytest

import pytest_foldbench as foldbench

pytestmark = pytest.mark.skipif(not shutil.which("foldseek"), reason="needs foldseek on PATH")

foldseek = foldbench.method(lambda: foldbench.programs.foldseek(), name="foldseek", optional=True)
