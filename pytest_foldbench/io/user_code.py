"""Distinguishing the user's own code from installed packages, for the vector cache and for workers."""

import importlib.metadata
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType


def make_user_module_predicate() -> Callable[[str, str | None], bool]:
    """Return `is_user_module(name, file)` for the current `sys.path`. `file` is None for a module without one.

    An editable install is the user's own. This package never is.
    """
    prefixes = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    packages = {"pytest_foldbench", *_find_installed_packages([p for p in sys.path if not p.startswith(prefixes)])}

    def is_user_module(name: str, file: str | None) -> bool:
        package = name.partition(".")[0]
        is_installed = file.startswith(prefixes) if file else package in sys.stdlib_module_names
        return not is_installed and package not in packages

    return is_user_module


def _find_installed_packages(directories: list[str]) -> set[str]:
    """Return the top-level names that an installer put in `directories`, as on a cluster's PYTHONPATH.

    A project under development has no RECORD that lists its source files.
    """
    records = (package.read_text("RECORD") or "" for package in importlib.metadata.distributions(path=directories))
    paths = (line.partition(",")[0] for record in records for line in record.splitlines())
    return {path.partition("/")[0].removesuffix(".py") for path in paths if path.endswith(".py")}


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of its nested functions and classes."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)
