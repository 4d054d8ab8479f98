"""Several files are written and deleted as one transaction."""

import errno
import os
import signal

import pytest

from pytest_foldbench.core.exceptions import FoldbenchError
from pytest_foldbench.io.outputs import write_files_atomically

from support import make_method_source

OLD = {"a": "old", "b": "old", "stale": "old"}
NEW = {"a": "new", "b": "new", "added": "new"}


@pytest.fixture
def run_transaction(tmp_path):
    for name, text in OLD.items():
        (tmp_path / name).write_text(text)
    return lambda: write_files_atomically({tmp_path / name: text for name, text in NEW.items()}, [tmp_path / "stale"])


def read_directory(directory):
    return {path.name: path.read_text() for path in directory.iterdir()}


def inject_fault(monkeypatch, function_name, call_number, fault):
    """Call `fault` before that call of `os.<function_name>`. Return the list that counts the calls."""
    function, calls = getattr(os, function_name), []

    def call_with_fault(*args, **kwargs):
        calls.append(args)
        if len(calls) == call_number:
            fault()
        return function(*args, **kwargs)

    monkeypatch.setattr(os, function_name, call_with_fault)
    return calls


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def raise_permission_error(*args, **kwargs):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("call_number", [1, 2, 3])
@pytest.mark.parametrize("function_name", ["link", "replace", "unlink"])
def test_sigint_during_the_renames_leaves_all_files_new(
    run_transaction, tmp_path, monkeypatch, function_name, call_number
):
    handler = signal.getsignal(signal.SIGINT)
    calls = inject_fault(monkeypatch, function_name, call_number, send_sigint)
    run_transaction()
    assert len(calls) >= call_number
    assert read_directory(tmp_path) == NEW
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_custom_sigint_handler_is_not_called_during_the_renames(run_transaction, tmp_path, monkeypatch, request):
    previous_handler = signal.signal(signal.SIGINT, lambda *_: pytest.fail("the handler was called"))
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    inject_fault(monkeypatch, "replace", 2, send_sigint)
    run_transaction()
    assert read_directory(tmp_path) == NEW


@pytest.mark.parametrize("call_number", [1, 2, 3])
def test_sigint_before_the_renames_leaves_all_files_old(run_transaction, tmp_path, monkeypatch, call_number):
    inject_fault(monkeypatch, "fsync", call_number, send_sigint)
    with pytest.raises(KeyboardInterrupt):
        run_transaction()
    assert read_directory(tmp_path) == OLD


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize(
    ("function_name", "call_number", "message"),
    [("unlink", 1, "remove .*stale"), ("replace", 1, "write .*a"), ("replace", 3, "write .*added")],
)
def test_failed_rename_or_deletion_is_rolled_back(
    run_transaction, tmp_path, monkeypatch, has_hard_links, function_name, call_number, message
):
    if not has_hard_links:
        monkeypatch.setattr(os, "link", raise_permission_error)
    inject_fault(monkeypatch, function_name, call_number, raise_permission_error)
    with pytest.raises(FoldbenchError, match=f"can't {message}: Operation not permitted"):
        run_transaction()
    assert read_directory(tmp_path) == OLD


@pytest.mark.parametrize("command", ["pytest", "accept"])
@pytest.mark.parametrize(("function_name", "is_written"), [("fsync", False), ("replace", True)])
def test_interrupted_update_writes_all_baselines_or_none(project, cli, monkeypatch, command, function_name, is_written):
    monkeypatch.chdir(project.path)
    project.write_module(make_method_source("a"), make_method_source("b"), make_method_source("stale"))
    project.record_baselines()
    before = project.read_baselines()
    project.write_module(make_method_source("a"), make_method_source("b"), make_method_source("added"))
    project.set_failed_count(5)
    if command == "accept":
        project.run_gate()
    inject_fault(monkeypatch, function_name, 2, send_sigint)
    try:
        exit_code = cli("accept", "report.json").status if command == "accept" else project.run_update().ret
    except KeyboardInterrupt:
        pytest.fail("KeyboardInterrupt escaped, which prints a traceback")
    after = project.read_baselines()
    if is_written:
        assert sorted(after) == [f"scope82/fold/{name}.json" for name in ("a", "added", "b")]
        assert not set(after.values()) & set(before.values())
    else:
        assert after == before
    assert (exit_code == 0) == is_written
