"""Sending a task to other processes: it is serialized once, and deserialized once in each worker."""

import functools
import importlib
import io
import marshal
import pickle
import sys
import threading
import traceback
import types
from annotationlib import ForwardRef
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, WorkerError, trim_traceback
from ..io.user_code import make_user_module_predicate, walk_code
from ..scorers.base import Task

_CACHED_FUNCTION_TYPE = type(functools.cache(len))
_LAZY_IMPORT_TYPE = getattr(types, "LazyImportType", None)  # Python 3.15 and later
# Every worker can import these. They take part in the transfer, so they can't be pickled by value.
_INFRASTRUCTURE_PACKAGES = {"pytest_foldbench", "cloudpickle", "loky", "pytest", "_pytest", "pluggy", "__main__"}
# In a worker, the current task by its token.
_task_cache: dict[str, Task] = {}
# A Dask worker may have several threads, but neither the user's code nor BLAS's thread limit is thread-safe.
_task_lock = threading.Lock()


class _Failure(NamedTuple):
    """An exception as text, since the user's exception classes can't always be unpickled."""

    message: str
    is_foldbench_error: bool


def serialize_task(task: Task) -> bytes:
    """Pickle `task`, with the user's own modules by value, since workers can't import test modules."""
    registered_names = cloudpickle.list_registry_pickle_by_value()
    modules = [module for name, module in _find_user_modules().items() if name not in registered_names]
    by_value = {*registered_names, *(module.__name__ for module in modules)}
    buffer, module_count = io.BytesIO(), len(sys.modules)
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        _Pickler(buffer, by_value).dump(task)
    except Exception as error:
        raise FoldbenchError(
            f"the method can't be sent to workers: {error}. Create that object inside the function "
            "(a helper under functools.cache runs once per worker), or run without workers"
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    # Resolving a lazy import may have loaded more of the user's modules, which must be pickled by value too.
    if len(sys.modules) > module_count and _find_user_modules().keys() - by_value:
        return serialize_task(task)
    return buffer.getvalue()


def run_serialized_task(token: str, payload: bytes | Path, batch: Array) -> Any:
    """In a worker, run the task that `token` identifies on `batch`. Pass the return value to `unwrap_result`."""
    try:
        with _task_lock:
            if token not in _task_cache:
                _task_cache.clear()
                _task_cache[token] = pickle.loads(payload if isinstance(payload, bytes) else payload.read_bytes())
            return _task_cache[token](batch)
    except FoldbenchError as error:
        return _Failure(str(error), is_foldbench_error=True)
    except BaseException as error:
        trace = "".join(traceback.format_exception(trim_traceback(error))).rstrip()
        return _Failure(f"{type(error).__name__}: {error}\n{trace}", is_foldbench_error=False)


def unwrap_result(result: Any) -> Any:
    """Return the result of a task, or raise the exception that it raised in the worker."""
    if isinstance(result, _Failure):
        raise FoldbenchError(result.message) if result.is_foldbench_error else WorkerError(result.message)
    return result


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Extends cloudpickle to objects that are common in test modules. `by_value` are module names."""

    def __init__(self, file: io.BytesIO, by_value: set[str]) -> None:
        super().__init__(file)
        self._by_value = by_value

    def reducer_override(self, obj: Any) -> Any:
        # cloudpickle would pickle a cached function by name, even if its module is pickled by value.
        if isinstance(obj, _CACHED_FUNCTION_TYPE) and obj.__module__ in self._by_value:
            return _restore_cached_function, (obj.__wrapped__, obj.cache_parameters())
        # It would also give a module another namespace than its functions' globals. Functions do keep sharing their
        # globals, so an empty function is pickled to obtain them.
        if isinstance(obj, ModuleType) and obj.__name__ in self._by_value:
            _resolve_lazy_imports(vars(obj), list(vars(obj)))
            variables = {k: v for k, v in vars(obj).items() if k not in ("__builtins__", "__loader__", "__spec__")}
            return _ModuleProxy, (FunctionType((lambda: None).__code__, vars(obj)),), variables
        if type(obj) is _LAZY_IMPORT_TYPE:  # it could not be resolved, which is an error only if it is used
            return _UnresolvedImport, (repr(obj),)
        if isinstance(obj, FunctionType):
            if obj.__module__ in self._by_value or obj.__module__ == "__main__":
                names = [name for code in walk_code(obj.__code__) for name in code.co_names]
                _resolve_lazy_imports(obj.__globals__, names)
            with _hide_unresolvable_annotations(obj):
                return super().reducer_override(obj)
        if isinstance(obj, ForwardRef):  # it references all globals of its module
            return ForwardRef, (obj.__forward_arg__,)
        if isinstance(obj, CodeType):  # marshal keeps the file name, for tracebacks
            return marshal.loads, (marshal.dumps(obj),)
        if type(obj).__module__ == "_pytest.fixtures" and hasattr(obj, "param"):  # the fixture `request`
            return SimpleNamespace, (), {"param": obj.param}
        return super().reducer_override(obj)


class _ModuleProxy:
    """Replaces a module in a worker. Its attributes are the globals of `function`."""

    def __init__(self, function: FunctionType) -> None:
        self.__dict__ = function.__globals__


class _UnresolvedImport:
    """Replaces a lazy import that fails in the calling process. Using it raises ImportError."""

    def __init__(self, description: str) -> None:
        self._description = description

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ImportError(f"{self._description} failed in the calling process")

    __getattr__ = __call__


def _resolve_lazy_imports(namespace: dict[str, Any], names: list[str]) -> None:
    """Replace each lazy import among `names` by its object, since the proxy can't be pickled."""
    for name in names:
        if type(namespace.get(name)) is _LAZY_IMPORT_TYPE:
            with suppress(Exception):
                namespace[name] = namespace[name].resolve()
    # `lazy import package.module` binds only the package, whose submodule a worker would lack.
    for module_name in list(getattr(sys, "lazy_modules", ())):
        if "." in module_name and set(module_name.split(".")) <= set(names):
            with suppress(Exception):
                importlib.import_module(module_name)


@contextmanager
def _hide_unresolvable_annotations(function: Any) -> Iterator[None]:
    """Clear annotations that use names under TYPE_CHECKING, which would raise when cloudpickle evaluates them."""
    annotate = function.__annotate__
    try:
        function.__annotations__  # noqa: B018
    except Exception:
        function.__annotations__ = {}
    else:
        annotate = None
    try:
        yield
    finally:
        if annotate:
            function.__annotate__ = annotate


def _restore_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _find_user_modules() -> dict[str, ModuleType]:
    """Return the user's loaded modules by name, except for packages with extension modules, which workers import."""
    is_user_module = make_user_module_predicate()
    files = {
        name: file
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and module.__name__ == name
        and isinstance(file := vars(module).get("__file__"), str)
    }
    compiled = {name.partition(".")[0] for name, file in files.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    by_reference = compiled | _INFRASTRUCTURE_PACKAGES
    return {
        name: sys.modules[name]
        for name, file in files.items()
        if name.partition(".")[0] not in by_reference and is_user_module(name, file)
    }
