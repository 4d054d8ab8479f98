"""The job of docs/ci.md that compares a pull request with main, with real git, venv and pip."""

import os
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from pages import read_code_blocks
from support import PRELUDE, ROOT, make_method_source, require_program

# The job's environments borrow this one's pip, since putting a pip into each takes longer than the job.
BORROWED_PIP = """
python() { "$OUTER_PYTHON" "$@" --without-pip; }
pip() { "$OUTER_PYTHON" -m pip --python "$VIRTUAL_ENV" "$@"; }
"""


def write_wheel(path, broken_count):
    """Always version 1. It lends this environment's packages to the new one, so that nothing is downloaded."""
    files = {
        "mine.py": f"FAILED_COUNT = {broken_count}",
        "mine.pth": "".join(f"import site; site.addsitedir({directory!r})\n" for directory in site.getsitepackages()),
        "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: mine\nVersion: 1\n",
        "mine-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "mine-1.dist-info/entry_points.txt": "[console_scripts]\npytest = pytest:console_main\n",
        "mine-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


@pytest.mark.integration
@pytest.mark.parametrize(("main_has_a_method", "status", "summary"), [(True, 1, "Failed"), (False, 0, "Updated")])
def test_a_pull_request_against_main(tmp_path, main_has_a_method, status, summary):
    require_program("git")
    repository = tmp_path / "repository"
    repository.mkdir()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "PATH": path, "RUNNER_TEMP": str(tmp_path), "GITHUB_SHA": "merged", "PIP_NO_INDEX": "1"}
    env["OUTER_PYTHON"] = sys.executable

    def run_script(script):
        return subprocess.run(["bash", "-e", "-c", BORROWED_PIP + script], cwd=repository, env=env).returncode

    (repository / "requirements.txt").write_text("./mine-1-py3-none-any.whl")
    source = (
        PRELUDE
        + "import mine"
        + make_method_source(options="libraries='scope82'", body="return graded(mine.FAILED_COUNT)")
    )
    for broken_count in (0, 9):
        write_wheel(repository / "mine-1-py3-none-any.whl", broken_count)
        (repository / "test_methods.py").write_text(source if broken_count or main_has_a_method else "")
        assert (
            run_script("git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm a; git tag -f merged")
            == 0
        )

    [job] = [yaml.safe_load(text) for _, text in read_code_blocks(ROOT / "docs/ci.md") if "against-main" in text]
    main, pull_request, _ = (step["run"] for step in job["jobs"]["compare"]["steps"] if "run" in step)
    assert run_script(main) == 0
    assert run_script(pull_request) == status
    assert summary in (repository / "foldbench.md").read_text().splitlines()[0]
