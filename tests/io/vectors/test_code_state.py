"""The cache is keyed by the user's code that the function can run, and by nothing else in its modules."""

import importlib
import sys

import pytest

from pytest_foldbench import Library, embeddings, evaluate

LIBRARY = Library("toy", "wxyz", "aabb", sequences=["ACD", "ACDE", "KLM", "KLMN"])
SOURCE = '''
import collections, contextlib, dataclasses, enum, functools, re, typing
import numpy as np
import toy_helpers
from toy_helpers import imported

THRESHOLD = 0.05
MAX_LENGTH = 100
VOCABULARY = {"A": 101}
PATTERN = re.compile("102")
REDUCE = np.mean
CALLS, call_count, MEMO, a_lazy_model = [], 0, {}, None

def unrelated():
    return 900

@functools.cache
def cached():
    return 103

class Base:
    SCALE = 104

    @property
    def offset(self):
        return 105

@dataclasses.dataclass(slots=True)
class Settings:
    """Settings."""
    width: int

class Size(typing.NamedTuple):
    width: int = 118

class Mode(enum.Enum):
    FAST = 1
    SLOW = 2

class Model(Base):
    def __init__(self):
        self.settings, self.mode = Settings(106), Mode.FAST
        self.layers = collections.deque([lambda: 107])

    @staticmethod
    def forward():
        return 108

OPTIONS = {"depth": 120}

class LazyModel:
    def __init__(self):
        self.options = OPTIONS

    def run(self):
        return 119

@functools.cache
def load_model():
    return LazyModel()

def make(scale):
    model, bound = Model(), functools.partial(imported, size=109)

    @contextlib.contextmanager
    def decorated():
        yield 110

    def embed(domains, default=111):
        """Embed."""
        global call_count, a_lazy_model
        import toy_package.late
        from toy_package import sibling

        class Local:
            pass

        call_count += 1
        CALLS.extend(domains)
        MEMO[domains[0].sequence] = a_lazy_model = (a_lazy_model or load_model())
        MAX_LENGTH, VOCABULARY, PATTERN, REDUCE, Size, cached, model, bound, decorated, scale  # a comment
        toy_helpers.attribute(), toy_package.late.run(), sibling.run(), "A" in {"A", "B", "C"}
        return [[len(domain.sequence), ord(domain.sequence[0])] for domain in domains]

    return embed

embed = make(112)
'''
FILES = {
    "toy_method.py": SOURCE,
    "toy_helpers.py": "def imported(size): return 113\ndef attribute(): return DEPTH\ndef other(): 901\nDEPTH = 114\n",
    "toy_package/__init__.py": "",
    "toy_package/late.py": "def run():\n    from . import relative\n    return 115, relative.VALUE\n",
    "toy_package/sibling.py": "def run(): return 116\n",
    "toy_package/relative.py": "VALUE = 117\n",
}
WARM_NOTE = "4 of 4 vectors came from the cache"


@pytest.fixture
def evaluate_edited(tmp_path, monkeypatch):
    """Write the modules with one replacement, import them as a new process would, and return the result's notes."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "toy_package").mkdir()

    def unload_modules():
        for name in [name for name in sys.modules if name.startswith("toy_")]:
            del sys.modules[name]

    def evaluate_edited(old="", new=""):
        assert any(old in source for source in FILES.values())
        for name, source in FILES.items():
            (tmp_path / name).write_text(source.replace(old, new))
        unload_modules()
        importlib.invalidate_caches()
        return evaluate_imported(tmp_path)

    yield evaluate_edited
    unload_modules()


def evaluate_imported(directory):
    embed = importlib.import_module("toy_method").embed
    return evaluate(embeddings(embed, cache=directory / "cache", key="toy"), LIBRARY).notes


@pytest.mark.parametrize(
    ("old", "new"),
    [*((str(number), "99") for number in range(100, 121)), ("np.mean", "np.max"), ("Mode.FAST", "Mode.SLOW")],
)
def test_an_edit_to_reachable_code_invalidates_the_cache(evaluate_edited, old, new):
    evaluate_edited()
    assert evaluate_edited(old, new) == [
        "vectors in the cache were computed again, since the method's code has changed"
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another comment"),
        ('"""Embed."""', '"""Embed a batch."""'),
        ('"""Settings."""', '"""The settings."""'),
        ("THRESHOLD = 0.05", "\n\nTHRESHOLD = 0.1"),
        ("900", "99"),
        ("901", "99"),
    ],
)
def test_an_edit_to_anything_else_keeps_the_cache(evaluate_edited, old, new):
    evaluate_edited()
    assert evaluate_edited(old, new) == [WARM_NOTE]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_an_edit_behind_a_lazy_import_invalidates_the_cache(evaluate_edited, monkeypatch):
    source = SOURCE.replace("import toy_helpers", "lazy import toy_helpers").replace("from toy_h", "lazy from toy_h")
    monkeypatch.setitem(FILES, "toy_method.py", source + "lazy import missing_module")
    evaluate_edited()
    assert evaluate_edited() == [WARM_NOTE]
    assert WARM_NOTE not in evaluate_edited("114", "99")


def test_state_that_the_function_mutates_keeps_the_cache(evaluate_edited, tmp_path):
    evaluate_edited()
    assert evaluate_imported(tmp_path) == [WARM_NOTE]


def test_reverting_an_edit_reuses_the_earlier_vectors(evaluate_edited):
    evaluate_edited()
    evaluate_edited("100", "99")
    assert evaluate_edited() == [WARM_NOTE]


MUTABLE_STATE_SOURCE = """
import types

class Counter:
    def __init__(self):
        self.remaining = 201

STATE, ITEMS, LETTERS, COUNTER = {"limit": 202, "calls": 0}, [203], {204}, Counter()
NAMESPACE, total, model = types.SimpleNamespace(seen=[205]), 206, None

def embed(domains):
    global total, model
    model = model or Counter()
    STATE["calls"] += 1
    ITEMS.append(len(ITEMS)), LETTERS.add(len(LETTERS)), NAMESPACE.seen.append(0)
    COUNTER.remaining -= 1
    total += 1
    return [[len(domain.sequence), ord(domain.sequence[0])] for domain in domains]

def embed_other(domains):
    STATE["calls"] += 1
    return [[len(domain.sequence), 1] for domain in domains]
"""


@pytest.mark.parametrize("number", range(201, 207))
def test_the_initial_value_of_mutated_state_counts(evaluate_edited, monkeypatch, tmp_path, number):
    monkeypatch.setitem(FILES, "toy_method.py", MUTABLE_STATE_SOURCE)
    evaluate_edited()
    assert evaluate_imported(tmp_path) == [WARM_NOTE]
    assert evaluate_edited() == [WARM_NOTE]
    assert WARM_NOTE not in evaluate_edited(str(number), "99")


@pytest.mark.parametrize("statement", ["STATE['limit'] = 99", "model.remaining = 99"])
def test_an_assignment_between_evaluations_counts(evaluate_edited, monkeypatch, tmp_path, statement):
    monkeypatch.setitem(FILES, "toy_method.py", MUTABLE_STATE_SOURCE)
    evaluate_edited()
    exec(statement, vars(sys.modules["toy_method"]))
    assert WARM_NOTE not in evaluate_imported(tmp_path)
    assert evaluate_imported(tmp_path) == [WARM_NOTE]


def test_a_counter_that_two_functions_share_keeps_the_cache(evaluate_edited, monkeypatch, tmp_path):
    monkeypatch.setitem(FILES, "toy_method.py", MUTABLE_STATE_SOURCE)
    for expected in [], [WARM_NOTE]:
        assert evaluate_edited() == expected
        method = embeddings(sys.modules["toy_method"].embed_other, cache=tmp_path / "cache", key="other")
        assert evaluate(method, LIBRARY).notes == expected


DYNAMIC_SOURCE = """
import importlib, os, runpy
%s
def embed(domains):
    %s
    return [[len(domain.sequence), ord(domain.sequence[0])] for domain in domains]
"""
PLUGIN_SOURCE = '''
from toy_helpers import DEPTH
LIMIT, THRESHOLD = 301, 0
def unrelated(): return 902
def clip():
    """Clip."""
    return 302, LIMIT, DEPTH  # a comment
'''


@pytest.mark.parametrize("setup", ["", "import toy_package.plugin"])
@pytest.mark.parametrize(
    "call",
    [
        "importlib.import_module('toy_package.plugin').clip()",
        "importlib.import_module('.'.join(['toy_package', 'plugin'])).clip()",
        "runpy.run_path(os.path.dirname(__file__) + '/toy_package/plugin.py')['clip']()",
    ],
)
def test_code_that_is_loaded_dynamically_counts(evaluate_edited, monkeypatch, tmp_path, setup, call):
    monkeypatch.setitem(FILES, "toy_method.py", DYNAMIC_SOURCE % (setup, call))
    monkeypatch.setitem(FILES, "toy_package/plugin.py", PLUGIN_SOURCE)
    evaluate_edited()
    assert evaluate_imported(tmp_path) == [WARM_NOTE]
    for old, new in ("# a comment", "\n# another"), ("Clip.", "Truncate."), ("902", "99"), ("901", "99"):
        assert evaluate_edited(old, new) == [WARM_NOTE]
    for old in "301", "302", "114":
        assert WARM_NOTE not in evaluate_edited(old, "99")


@pytest.mark.parametrize("loader", ["load_once()", "MEMO or MEMO.append(load())"], ids=["cache", "memo"])
def test_dynamic_code_counts_for_a_later_evaluation_that_reuses_its_result(
    evaluate_edited, monkeypatch, tmp_path, loader
):
    setup = """
import functools
def load(): return importlib.import_module('.'.join(['toy_package', 'plugin'])).clip()
MEMO, load_once = [], functools.cache(load)
"""
    monkeypatch.setitem(FILES, "toy_method.py", DYNAMIC_SOURCE % (setup, loader))
    monkeypatch.setitem(FILES, "toy_package/plugin.py", PLUGIN_SOURCE)
    for old, new, is_warm in ("", "", False), ("", "", True), ("302", "99", False):
        evaluate_edited(old, new)
        method = embeddings(sys.modules["toy_method"].embed, cache=tmp_path / "cache", key="other")
        assert (WARM_NOTE in evaluate(method, LIBRARY).notes) == is_warm


def test_a_setting_that_a_late_import_assigns_is_in_the_key(evaluate_edited, monkeypatch):
    method = """
from toy_settings import OPTIONS
def configure():
    import toy_overrides
def embed(domains):
    configure()
    return [[len(d.sequence[: OPTIONS["max_length"]]), d.sequence.count("A")] for d in domains]
"""
    monkeypatch.setitem(FILES, "toy_method.py", method)
    monkeypatch.setitem(FILES, "toy_settings.py", "OPTIONS = {'max_length': 1000}")
    monkeypatch.setitem(FILES, "toy_overrides.py", "from toy_settings import OPTIONS\nOPTIONS['max_length'] = 777")
    evaluate_edited()
    assert evaluate_edited() == [WARM_NOTE]
    assert "the method's code has changed" in evaluate_edited("777", "778")[0]
