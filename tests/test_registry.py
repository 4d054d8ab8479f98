"""How `evaluate` and the command line find the hooks of installed plugins."""

import subprocess
import sys

import pytest

HOOKS = """
def pytest_foldbench_libraries():
    return {"lab-set": "unused.tsv"}
"""
LIST_LIBRARIES = "from pytest_foldbench.registry import get_active_registry; print(*get_active_registry().libraries)"


def list_libraries_with_plugin(directory, entry_source):
    """Install the package `lab`, whose metadata doesn't mention foldbench, in the working directory."""
    files = {
        "lab/__init__.py": "",
        "lab/plugin.py": entry_source,
        "lab/indirect.py": "from .hooks import *\nfrom .plugin import *",
        "lab/hooks.py": HOOKS,
        "lab-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: lab\nVersion: 1\n",
        "lab-1.dist-info/entry_points.txt": "[pytest11]\nlab = lab.plugin\n",
    }
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    return subprocess.check_output([sys.executable, "-c", LIST_LIBRARIES], cwd=directory, text=True).split()


@pytest.mark.parametrize(
    "entry_source",
    ["from .hooks import *", "from lab.indirect import *", 'pytest_plugins = [\n    "lab.hooks",\n]'],
    ids=["star-import", "chained-star-imports", "pytest_plugins"],
)
def test_hooks_that_the_entry_module_does_not_name_are_found(tmp_path, entry_source):
    assert "lab-set" in list_libraries_with_plugin(tmp_path, entry_source)


def test_an_unrelated_plugin_is_not_imported(tmp_path):
    assert "scope82" in list_libraries_with_plugin(tmp_path, "from os import *\nraise SystemExit(1)")
