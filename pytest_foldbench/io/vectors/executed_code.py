"""Record the user code that runs, and digest its source, for code that is loaded dynamically, as by `importlib`."""

import ast
import hashlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import CO_NEWLOCALS
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from ..user_code import make_user_module_predicate, walk_code
from .code_state import REFLECTION_NAMES

# By code object id: the object, and the name of its module. Equal code objects may be from different files.
type ExecutedCode = dict[int, tuple[CodeType, str]]

_TOOL_NAME = "pytest-foldbench"
_recordings: dict[int, ExecutedCode] = {}
_lock = threading.Lock()


@contextmanager
def record_executed_code(executed: ExecutedCode) -> Iterator[None]:
    """Add the code that starts in any thread to `executed`. Each code object costs one callback."""
    monitoring = sys.monitoring
    with _lock:
        tools = {monitoring.get_tool(index): index for index in (0, 1, 5, 2, 3, 4)}  # 3 and 4 are not reserved
        if (tool := tools.get(_TOOL_NAME)) is None:
            monitoring.use_tool_id(tool := tools[None], _TOOL_NAME)
            monitoring.register_callback(tool, monitoring.events.PY_START, _record_start)
            monitoring.set_events(tool, monitoring.events.PY_START)
        _recordings[id(executed)] = executed
        monitoring.restart_events()
    try:
        yield
    finally:
        with _lock:
            del _recordings[id(executed)]
            if not _recordings:
                monitoring.free_tool_id(tool)


def _record_start(code: CodeType, offset: int) -> Any:
    """The callback for `sys.monitoring`. It disables itself for `code` until the next recording starts."""
    for executed in list(_recordings.values()):
        executed[id(code)] = code, str(sys._getframe(1).f_globals.get("__name__"))
    return sys.monitoring.DISABLE


class SourceDigest(NamedTuple):
    """The `digest` of the top-level statements in `files` that `names` depend on."""

    files: list[str]
    names: list[str]
    digest: str

    def is_current(self) -> bool:
        """Return whether the files on disk still give this digest."""
        try:
            return self.digest == _compute_digest(self.files, self.names)[0]
        except OSError, SyntaxError, ValueError:
            return False


def select_dynamic_code(executed: ExecutedCode, reachable: dict[int, CodeType]) -> ExecutedCode:
    """Return the `executed` code from the user's files that is not `reachable`."""
    is_user_module = make_user_module_predicate()
    return {
        id(code): (code, module)
        for code, module in list(executed.values())
        if id(code) not in reachable and is_user_module(module, code.co_filename) and Path(code.co_filename).is_file()
    }


def compute_source_digest(executed: ExecutedCode, reachable: dict[int, CodeType]) -> SourceDigest:
    """Cover the `executed` user code that is not `reachable`, and the user modules that strings or imports name."""
    is_user_module = make_user_module_predicate()
    dynamic = [code for code, _ in select_dynamic_code(executed, reachable).values()]
    functions = [code for code in dynamic if code.co_flags & CO_NEWLOCALS]  # not the body of a module or class
    codes = [*reachable.values(), *functions]
    strings = {constant for code in codes for constant in code.co_consts if isinstance(constant, str)}
    names = {name for code in codes for name in code.co_names} | set(filter(str.isidentifier, strings))
    names |= {code.co_qualname.partition(".")[0] for code in functions}
    user_files = {
        name: file
        for name, module in list(sys.modules.items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and is_user_module(name, file)
    }
    dynamic_files = {code.co_filename for code in dynamic}
    files = dynamic_files | {file for name, file in user_files.items() if name in strings}
    try:
        while True:
            digest, imports = _compute_digest(sorted(files), names)
            imported_files = {file for name, file in user_files.items() if name.rpartition(".")[2] in imports}
            if imported_files <= files:
                break
            files |= imported_files
        for file in dynamic_files:
            compiled = set(walk_code(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)))
            if not compiled.issuperset(code for code in functions if code.co_filename == file):
                digest = ""  # the file was edited after its import, so it does not describe the code that ran
    except OSError, SyntaxError, ValueError:
        digest = ""
    return SourceDigest(sorted(files), sorted(names) if files else [], digest)


def _compute_digest(files: list[str], root_names: Iterable[str]) -> tuple[str, set[str]]:
    """Return the digest, and the components of the dotted names that the statements import."""
    statements = [statement for file in files for statement in ast.parse(Path(file).read_bytes()).body]
    names, imports, dumps = set(root_names), set[str](), dict[int, str]()
    while pending := [item for item in enumerate(statements) if item[0] not in dumps and _is_used(item[1], names)]:
        for index, statement in pending:
            for node in ast.walk(statement):
                match node:
                    case ast.Name(id=name) | ast.Attribute(attr=name):
                        names.add(name)
                    case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                        imports.update(name.split("."))
                        names.add(name)
                    case ast.FunctionDef() | ast.ClassDef():
                        node.body = list(filter(lambda child: not _is_docstring(child), node.body))
            dumps[index] = ast.dump(statement)
    return hashlib.sha256(ascii([dumps[index] for index in sorted(dumps)]).encode()).hexdigest(), imports


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_used(statement: ast.stmt, names: set[str]) -> bool:
    """Return False only for a docstring, or a definition or constant with a name that is not in `names`."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name in names
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant()):
            return name in names or not names.isdisjoint(REFLECTION_NAMES)
    return not _is_docstring(statement)
