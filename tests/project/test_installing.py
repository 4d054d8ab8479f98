"""The README's example, in a new environment outside the checkout."""

import subprocess
import sys
import venv

import pytest

from pages import run_examples
from support import ROOT, require_program


def get_install_source():
    """pip builds a wheel of either. The last commit also shows that no file was left out of git."""
    if not (ROOT / ".git").exists():
        return ROOT.as_uri()
    require_program("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.integration
def test_the_readme_example_updates_passes_and_fails(tmp_path, monkeypatch):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    # The first run compiles the few modules that it imports, where pip would compile thousands.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE")
    install = [
        "--python",
        python,
        "install",
        "--quiet",
        "--no-compile",
        f"pytest-foldbench[plot] @ {get_install_source()}",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    (tmp_path / "project").mkdir()
    run_examples(ROOT / "README.md", tmp_path / "project", python)
