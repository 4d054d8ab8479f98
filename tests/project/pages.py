"""Runs the examples of a Markdown page, in order, in one directory.

A block that starts with `# name.suffix` or `// name.suffix` is saved as that file. In a `console` block,
each `$` command must exit 0, or as its `# exit N` says, and print the lines below it in that order. A `pycon` block
is a doctest.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from support import WITHOUT_OTHER_PLUGINS, require_program

PROGRAMS = ("blastp", "ssearch36", "cmake")


def read_code_blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def run_examples(page, directory, python=sys.executable):
    env = {**os.environ, "PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "100"}
    env["PYTEST_ADDOPTS"] = WITHOUT_OTHER_PLUGINS
    for role in ("AUTHOR", "COMMITTER"):
        env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.invalid"}

    def run_command(command, status=0):
        completed = subprocess.run(command, shell=True, cwd=directory, env=env, capture_output=True, text=True)
        assert completed.returncode == status, f"{command}\n{completed.stdout}{completed.stderr}"
        return completed.stdout

    for language, text in read_code_blocks(page):
        for program in PROGRAMS:
            if program in text:
                require_program(program)
        if "import h5py" in text:
            pytest.importorskip("h5py")
        if name := re.match(r"(?:#|//) (\S+\.\w+)\n", text):
            (directory / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (directory / name[1]).write_text(text)
            if language == "yaml":
                run_command(f"{require_program('actionlint')} {name[1]}")
        elif language == "pycon":
            (directory / "example.txt").write_text(text)
            run_command("python -m doctest example.txt")
        elif language == "console":
            for command, *expected_lines in map(str.splitlines, re.split(r"(?m)^\$ ", text)[1:]):
                output = run_command(command, int(command.partition("# exit ")[2] or 0))
                printed = map(_normalize_line, output.splitlines())
                for line in expected_lines:
                    assert line in ("", "...") or _normalize_line(line) in printed, f"{line}\nis not in\n{output}"
        else:
            assert language == "sh", f"nothing runs this block of {page.name}:\n{text}"


def _normalize_line(line):
    """Split into words, masking durations such as 2.1s and the table rules whose width depends on them."""
    return re.sub(r"\b[\d.]+s\b|-{3,}", "~", line).strip("=_ ").split()
