"""A digest of the user's code and variables that a function can reach, which is part of the vector cache's key.

A function may mutate what it reaches, as by loading a model on its first call. Such mutations are recorded, and
reverted in the digest, so that every evaluation in a process has the key of the initial state. An *owner* is a
container, an object, a class, a closure cell or a module's globals. Its *entries* are compared by identity.
"""

import dis
import gc
import hashlib
import importlib.metadata
import importlib.util
import pkgutil
import re
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from importlib import import_module
from itertools import chain, pairwise
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..user_code import make_user_module_predicate

_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
# Values that refer to nothing. A large dictionary of them, such as vectors by id, is described in one pass.
_LEAF_TYPES = frozenset([type(None), int, float, str, bytes, np.ndarray])
# Their objects refer to the whole process, and so to code that the function never runs.
_OPAQUE_PACKAGES = {"_pytest", "pluggy", "logging", "threading", "pytest_foldbench", "IPython", "ipykernel"}
# Builtins that look up a name that is computed at run time.
REFLECTION_NAMES = {"getattr", "globals", "vars", "eval", "exec"}
_CLASS_METADATA = {"__doc__", "__firstlineno__", "__module__", "__dict__", "__weakref__", "_abc_impl", "__slotnames__"}
_CLASS_METADATA |= {"__annotate_func__", "__annotations_cache__", "__dataclass_fields__", "__classdictcell__"}


type Entries = dict[Any, Any]
# By the owner's id: the owner, which keeps the id in use, and a shallow copy of its entries.
type Snapshot = dict[int, tuple[Any, Entries]]

_MISSING = object()


@dataclass
class _History:
    """What the calls of cached functions have done to one owner."""

    owner: Any
    # The entries after the calls that made the owner reachable, as for a lazily loaded model.
    loaded_entries: Entries | None = None
    # By key: the value before the first call that changed it, and the value after the last.
    mutations: dict[Any, tuple[Any, Any]] = field(default_factory=dict)
    # The dynamically loaded code that ran in those calls, and so may have computed the values.
    dynamic_code: dict[int, Any] = field(default_factory=dict)


_histories: dict[int, _History] = {}


def record_mutations(before: Snapshot, after: Snapshot, dynamic_code: dict[int, Any]) -> None:
    """Attribute the differences between `before` and `after` to the function's calls, which ran `dynamic_code`."""
    for owner_id, (owner, entries) in after.items():
        if owner_id not in before:
            _histories.setdefault(owner_id, _History(owner, entries))
            continue
        previous = before[owner_id][1]
        changed_keys = _list_changed_keys(previous, entries)
        if changed_keys or hasattr(type(owner), "cache_info"):  # the table of `functools.cache` can't be read
            _histories.setdefault(owner_id, _History(owner)).dynamic_code |= dynamic_code
        for key in changed_keys:
            mutations = _histories.setdefault(owner_id, _History(owner)).mutations
            initial = previous.get(key, _MISSING)
            if key in mutations and mutations[key][1] is initial:
                initial = mutations[key][0]
            mutations[key] = initial, entries.get(key, _MISSING)


def collect_dynamic_code(snapshot: Snapshot) -> dict[int, Any]:
    """Return the dynamically loaded code that earlier calls ran while they mutated an owner in `snapshot`."""
    histories = filter(None, map(_histories.get, snapshot))
    return {code_id: code for history in histories for code_id, code in history.dynamic_code.items()}


def _revert_mutations(owner: Any, entries: Entries) -> Entries:
    """Return `entries` as they were before any call. An entry that other code has assigned since keeps its value."""
    if not (history := _histories.get(id(owner))):
        return entries
    initial = {key: old for key, (old, new) in list(history.mutations.items()) if entries.get(key, _MISSING) is new}
    return {key: value for key, value in (entries | initial).items() if value is not _MISSING}


def _list_external_assignments(owner: Any, entries: Entries) -> list[tuple[Any, Any]]:
    """Return the entries that other code has changed in an `owner` that the calls loaded."""
    if not (history := _histories.get(id(owner))) or history.loaded_entries is None:
        return []
    entries = _revert_mutations(owner, entries)
    return [(key, entries.get(key, _MISSING)) for key in _list_changed_keys(history.loaded_entries, entries)]


def release_unused_owners() -> None:
    """Drop the history of each owner that nothing else refers to, so that a model's memory is freed."""
    unused_count = sys.getrefcount((probe := _History([])).owner)
    del probe
    while unused := [
        key for key, history in list(_histories.items()) if sys.getrefcount(history.owner) <= unused_count
    ]:
        for key in unused:
            _histories.pop(key, None)


def _list_changed_keys(old: Entries, new: Entries) -> list[Any]:
    return [key for key in old | new if old.get(key, _MISSING) is not new.get(key, _MISSING)]


class CodeState(NamedTuple):
    """The `digest` of a function's initial state, the `code` that it covers by id, and the current state."""

    digest: str
    code: dict[int, CodeType]
    snapshot: Snapshot


def take_snapshot(function: Any) -> Snapshot:
    """Return the current entries of everything mutable that `function` can reach."""
    (traversal := _Traversal(lambda owner, entries: entries)).collect_digests(function)
    return traversal.snapshot


def compute_code_state(function: Any) -> CodeState:
    """Digest the code and variables that `function` can reach, with the recorded mutations reverted.

    The traversal follows globals, closures, defaults, imports, attributes and classes. Installed objects, such as
    decorators and `torch.nn.Sequential`, are only searched for user code. Arrays and tensors are not hashed, since the
    cache's `key` stands for weights. Comments, docstrings, line numbers and file names affect no digest.
    """
    # The snapshot comes first: it imports modules, which may change variables that the digest must cover.
    snapshot, traversal = take_snapshot(function), _Traversal(_revert_mutations)
    digests = [traversal.collect_digests(function)]
    loaded = [item for owner_id, item in snapshot.items() if owner_id not in traversal.snapshot]
    if assignments := [entry for item in loaded for entry in _list_external_assignments(*item)]:
        digests.append(traversal.collect_digests(assignments))
    return CodeState(_hash_description(digests), traversal.code, snapshot)


def _get_submodules(module: ModuleType) -> dict[str, Any]:
    """Return the submodules that are attributes of `module`. An import is no mutation to revert."""
    attributes = list(vars(module).items())
    return {name: value for name, value in attributes if sys.modules.get(f"{module.__name__}.{name}", ...) is value}


def _hash_description(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()[:16]


def _describe_leaf(value: Any) -> str:
    return "ndarray" if type(value) is np.ndarray else repr(value)


class _Traversal:
    """A breadth-first walk over all that a function can reach. `transform_entries` is applied to each owner."""

    def __init__(self, transform_entries: Callable[[Any, Entries], Entries]) -> None:
        self.snapshot: Snapshot = {}
        self.code: dict[int, CodeType] = {}
        self._transform_entries = transform_entries
        self._is_user_module = make_user_module_predicate()
        self._queue = deque[tuple[str, Any]]()
        # By object id: its digest, and the object, which keeps the id in use.
        self._visited: dict[int, tuple[str, Any]] = {}
        self._definition_counts = Counter[str]()
        # Of a user module, only attributes with a name that occurs in the visited code are followed.
        self._modules: list[ModuleType] = []
        self._names: set[str] = set()

    def collect_digests(self, function: Any) -> dict[str, str]:
        """Return a digest for each reachable variable, by its path from `function`."""
        digests: dict[str, str] = {}
        self._queue.append(("function", function))
        while self._queue:
            path, value = self._queue.popleft()
            digests[path] = _hash_description(self._describe_value(path, value))
            if not self._queue:
                self._queue.extend(item for item in self._list_module_attributes() if item[0] not in digests)
        return digests

    def _read_entries(self, owner: Any, entries: Any) -> Entries:
        """Return a copy of `entries`, the mutable state of `owner`, and add it to the snapshot."""
        if id(owner) not in self.snapshot:
            self.snapshot[id(owner)] = owner, self._transform_entries(owner, dict(entries))
        return self.snapshot[id(owner)][1]

    def _read_dict(self, mapping: dict[Any, Any]) -> Entries:
        return self._read_entries(mapping, dict.items(mapping))

    def _list_module_attributes(self) -> Iterator[tuple[str, Any]]:
        """Yield the path and value of each attribute of a visited user module that the code may read."""
        is_reflective = not self._names.isdisjoint(REFLECTION_NAMES)
        for module in self._modules:
            for name, value in (self._read_dict(vars(module)) | _get_submodules(module)).items():
                if not name.startswith("__") and (name in self._names or (is_reflective and callable(value))):
                    yield f"<{module.__name__}>.{name}", value

    def _describe_value(self, path: str, value: Any) -> Any:
        """Return a description with a reproducible `repr`, and queue the variables that `value` refers to."""
        kind = type(value)  # not isinstance(), which proxies can intercept
        if kind in _LEAF_TYPES:
            return _describe_leaf(value)
        if kind.__name__ == "lazy_import":  # Python 3.15
            with suppress(Exception):
                return self._describe_value(path, value.resolve())
        if issubclass(kind, _SCALAR_TYPES) and not issubclass(kind, Enum):
            return repr(value)
        if kind in (tuple, frozenset):  # the interpreter shares equal constants, so their identity means nothing
            return self._describe_data(path, value)
        if id(value) not in self._visited:
            self._visited[id(value)] = "cycle", value
            self._visited[id(value)] = _hash_description(self._describe_object(path, value)), value
        return self._visited[id(value)][0]

    def _describe_object(self, path: str, value: Any) -> Any:
        """Describe a function, module, class or instance of the user's, and anything else as data."""
        kind = type(value)
        if kind is FunctionType and self._is_user_code(value):
            return self._describe_function(value)
        if issubclass(kind, ModuleType):
            if self._is_user_code(value):
                self._modules.append(value)
            return value.__name__
        if issubclass(kind, type) and self._is_user_code(value):
            attributes = self._read_entries(value, vars(value))
            members = {name: member for name, member in attributes.items() if name not in _CLASS_METADATA}
            return self._enqueue_definition(value.__qualname__, {**members, "__bases__": value.__bases__})
        if self._is_user_code(kind):
            if isinstance(instance_dict := getattr(value, "__dict__", None), dict):
                self._enqueue_variables(path, self._read_dict(instance_dict))
            if hasattr(kind, "__slots__") and isinstance(state := object.__getstate__(value), tuple):
                is_container = issubclass(kind, dict | list | set)  # its items are its entries
                self._enqueue_variables(path, state[1] if is_container else self._read_entries(value, state[1]))
            self._enqueue_variables(path, {"__class__": kind})
        return self._describe_data(path, value)

    def _describe_data(self, path: str, value: Any) -> Any:
        """Describe a container by its items, and an installed object by its type and the user code inside it."""
        kind = type(value)
        if issubclass(kind, dict | list | tuple):
            if issubclass(kind, dict):
                entries = self._read_dict(value)
                if _LEAF_TYPES.issuperset(map(type, chain(entries, entries.values()))):
                    return [[_describe_leaf(key), _describe_leaf(item)] for key, item in entries.items()]
                value = entries.items()
            elif issubclass(kind, list):
                value = [item for _, item in sorted(self._read_entries(value, enumerate(value)).items())]
            return [self._describe_value(f"{path}[{index}]", item) for index, item in enumerate(value)]
        if issubclass(kind, set):
            value = self._read_entries(value, dict.fromkeys(value))
        if issubclass(kind, set | frozenset):
            return sorted(ascii(self._describe_value(f"{path}[{type(item).__name__}]", item)) for item in value)
        if kind is MethodType:
            return self._enqueue_variables(path, {"__func__": value.__func__, "__self__": value.__self__})
        if issubclass(kind, partial):
            return self._enqueue_variables(path, {"func": value.func, "args": value.args, "keywords": value.keywords})
        if kind in (SimpleNamespace, Namespace):
            return self._enqueue_variables(path, self._read_dict(vars(value)))
        if kind is re.Pattern:
            return value.pattern, value.flags
        if issubclass(kind, Enum):
            return value.name
        if self._is_user_code(kind):
            return "instance"
        counts = Counter[str]()
        for code in self._read_entries(value, ((id(code), code) for code in self._find_user_code(value))).values():
            counts[name := type(code).__qualname__] += 1
            self._describe_value(f"{path}.<{name} {counts[name]}>", code)
        return kind.__qualname__, str(getattr(value, "__name__", "")) if callable(value) else ""

    def _describe_function(self, function: FunctionType) -> Any:
        """Describe a function by its instructions, and queue its defaults, closure and globals."""
        variables: dict[str, Any] = {"__defaults__": function.__defaults__, "__kwdefaults__": function.__kwdefaults__}
        variables |= self._read_dict(vars(function))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # an empty cell
                variables[name] = self._read_entries(cell, {"value": cell.cell_contents}).get("value")
        instructions = self._describe_code(function.__code__, self._read_dict(function.__globals__), variables)
        return self._enqueue_definition(f"{function.__qualname__}:{_hash_description(instructions)}", variables)

    def _enqueue_definition(self, name: str, variables: dict[str, Any]) -> str:
        """Queue a function's or class's variables under a path that is independent of how it was reached.

        A model that is loaded on the first call adds shorter routes to code that was already reachable.
        """
        path = f"{name}#{self._definition_counts[name]}"
        self._definition_counts[name] += 1
        self._queue.append((path, tuple(self._enqueue_variables(path, variables))))
        return name

    def _describe_code(self, code: CodeType, namespace: dict[str, Any], variables: dict[str, Any]) -> list[Any]:
        """Return the instructions. Add the globals that they read and the modules that they import to `variables`."""
        self._names.update(code.co_names)
        self.code[id(code)] = code
        description: list[Any] = [code.co_argcount, code.co_varnames, code.co_exceptiontable]
        for instruction, following in pairwise([*dis.get_instructions(code), None]):
            assert instruction
            opname, argument = instruction.opname, instruction.argval
            if following and following.opname == "STORE_NAME" and following.argval in _CLASS_METADATA:
                continue
            if opname in ("LOAD_GLOBAL", "LOAD_NAME") and argument in namespace and not argument.startswith("__"):
                variables[argument] = namespace[argument]
            elif opname == "LOAD_GLOBAL" and argument in ("globals", "eval", "exec"):
                variables |= {name: value for name, value in namespace.items() if type(value) is FunctionType}
            elif opname == "IMPORT_NAME":
                variables |= self._import_user_modules(argument, code.co_names, namespace.get("__package__"))
            elif isinstance(argument, CodeType):
                argument = self._describe_code(argument, namespace, variables)
            elif isinstance(argument, frozenset):
                argument = sorted(map(repr, argument))
            description.append((opname, argument))
        return description

    def _import_user_modules(self, name: str, attributes: tuple[str, ...], package: str | None) -> dict[str, Any]:
        """Import what an `import` statement inside a function may refer to, if it is the user's own."""
        modules = {}
        for base in filter(None, [name, package and f"{package}.{name}".rstrip(".")]):
            with suppress(Exception):  # the function reports a broken import itself, if it reaches the statement
                spec = importlib.util.find_spec(base.partition(".")[0])
                if spec and self._is_user_module(base, spec.origin if spec.has_location else None):
                    modules[f"<import {base}>"] = module = import_module(base)
                    for submodule in pkgutil.iter_modules(vars(module).get("__path__", [])):
                        if submodule.name in attributes:
                            import_module(f"{base}.{submodule.name}")
        return modules

    def _enqueue_variables(self, path: str, variables: dict[str, Any]) -> list[str]:
        self._queue.extend((f"{path}.{name}", variables[name]) for name in sorted(variables))
        return sorted(variables)

    def _find_user_code(self, root: Any) -> Iterator[Any]:
        """Yield the user's functions, classes and instances that an installed object refers to, at any depth."""
        stack, seen = [root], {id(root)}
        while stack:
            value = stack.pop()
            kind = type(value)
            if issubclass(kind, ModuleType | FrameType) or str(kind.__module__).partition(".")[0] in _OPAQUE_PACKAGES:
                continue
            if self._is_user_code(value if kind is FunctionType or issubclass(kind, type) else kind):
                yield value
            elif not issubclass(kind, type):
                referents = [value.__closure__, vars(value)] if kind is FunctionType else gc.get_referents(value)
                for referent in referents:
                    if id(referent) not in seen and gc.is_tracked(referent):
                        seen.add(id(referent))
                        stack.append(referent)

    def _is_user_code(self, definition: Any) -> bool:
        """`definition` is a function, a class or a module."""
        if type(definition) is FunctionType:
            name, file = str(definition.__globals__.get("__name__")), definition.__globals__.get("__file__")
        elif isinstance(definition, ModuleType):
            name, file = definition.__name__, vars(definition).get("__file__")
        else:
            name, file = str(definition.__module__), None
        for module_name in (name, name.partition(".")[0]):  # the submodules of an extension have no file
            file = file or getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
        return self._is_user_module(name, file)
