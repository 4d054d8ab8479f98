import compileall
import gc
import importlib
import importlib.util
import json
import os
import pkgutil
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

import pytest_foldbench
from pytest_foldbench.cli import main

from support import LABELS, Project, format_table_text

SLOWEST_FIRST = ("test_real_programs", "test_installing", "test_docs", "test_workers", "test_html", "test_ci_job")
# Registering unused plugins would slow each pytester run.
REQUIRED_PLUGINS = ["pytest_foldbench.plugin"]
if importlib.util.find_spec("xdist"):  # the environment with torch lacks it
    REQUIRED_PLUGINS.append("xdist.plugin")
UNUSED_BUILT_IN_PLUGINS = ["unraisableexception", "threadexception", "pastebin", "logging", "subtests", "unittest"]

# Idle threads of BLAS and OpenMP sleep, where they would spin and take a core from the other tests.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Otherwise each subprocess would compile the package again.
compileall.compile_dir(pytest_foldbench.__path__[0], quiet=2)

# pytester unloads the modules that an in-process run imported, and extension modules can't be imported twice.
OWN_MODULES = [module.name for module in pkgutil.walk_packages(pytest_foldbench.__path__, "pytest_foldbench.")]
OWN_MODULES.remove("pytest_foldbench.__main__")
THIRD_PARTY_MODULES = (
    "numpy.ma numpy.random xopen filelock threadpoolctl distributed pandas psutil ml_dtypes safetensors tabulate "
    "vl_convert"
)
for name in [*OWN_MODULES, *THIRD_PARTY_MODULES.split()]:
    with suppress(ModuleNotFoundError):  # the environment with torch has fewer extras
        importlib.import_module(name)
if sys.version_info < (3, 15):  # its tests may be skipped only where it has no build
    importlib.import_module("h5py")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Move the slowest modules first, after any shuffling, so that no core idles at the end of the run."""
    yield
    order = {name: index for index, name in enumerate(SLOWEST_FIRST)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))
    # The objects that exist by now live until the end, so the garbage collector need not scan them.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def disable_bytecode_cache(monkeypatch):
    """Tests rewrite modules within a second, which a .pyc file's timestamp can't distinguish."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


@pytest.fixture
def project(pytester, monkeypatch, tmp_path_factory):
    # Each update leaves a lock file in the temporary directory.
    monkeypatch.setenv("TMPDIR", temporary_directory := str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.setattr("tempfile.tempdir", temporary_directory)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", ",".join(REQUIRED_PLUGINS))
    monkeypatch.setenv("PYTEST_ADDOPTS", " ".join(f"-p no:{name}" for name in UNUSED_BUILT_IN_PLUGINS))
    return Project(pytester, monkeypatch)


@pytest.fixture(params=["alone", "xdist"])
def either(request, project):
    """The project, run without xdist and with it. One worker is enough to separate collection from the decision."""
    project.extra_args = ("-n", "1") if request.param == "xdist" else ()
    return project


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs `foldbench` in a directory with tiny.tsv, which holds support.LABELS."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tiny.tsv").write_text(format_table_text(LABELS.items()))

    def run_cli(*args, report=None):
        status = main([*map(str, args), *(["--report", report] if report else [])])
        out, err = capsys.readouterr()
        results = json.loads((tmp_path / report).read_text())["results"] if report and status < 2 else None
        return SimpleNamespace(status=status, out=out, err=err, results=results)

    return run_cli
