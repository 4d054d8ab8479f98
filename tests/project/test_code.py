"""The docstrings of public names."""

import doctest
import inspect

import pytest

import pytest_foldbench as foldbench

from support import require_program

PUBLIC = {name: getattr(foldbench, name) for name in foldbench.__all__}
PUBLIC |= {f"programs.{name}": getattr(foldbench.programs, name) for name in foldbench.programs.__all__}
PUBLIC["Library.load"] = foldbench.Library.load
DOCUMENTED = {name: member for name, member in PUBLIC.items() if callable(member)}


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(DOCUMENTED[name])
    if name.startswith("programs.") and "evaluate(" in text:
        require_program({"ssearch": "ssearch36"}.get(name[9:], name[9:]))
    result = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, {}, name, None, 0))
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", [name for name, member in DOCUMENTED.items() if inspect.isfunction(member)])
def test_a_public_function_describes_its_parameters(name):
    text = inspect.getdoc(DOCUMENTED[name])
    assert [word for word in inspect.signature(DOCUMENTED[name]).parameters if word not in f"self {text}"] == []
