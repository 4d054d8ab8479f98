import json
import re
from dataclasses import fields, replace

import numpy as np
import pytest

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.outcome import Entry, Outcome
from pytest_foldbench.io.storage.reader import CorruptFileError, read_document
from pytest_foldbench.io.storage.schema import QueryRecord
from pytest_foldbench.io.storage.writer import encode_baseline, encode_report

from support import HITS, ROOT, make_tiny_library

STORED = ROOT / "tests" / "stored"
ROWS = [(q, t, 2.0**-s, s) for q, t, s in [*HITS, ("a1", "decoy", 45)]]


def evaluate_rows(rows=ROWS):
    method = foldbench.hits(rows, columns="query,target,evalue,bits", unknown="wrong", lower_is_better=False)
    return foldbench.evaluate(method, make_tiny_library())


def get_stored_queries(result):
    """Return the queries without the fields that baselines omit."""
    return [replace(query, top_levels=None, best_levels=None) for query in result.queries]


def make_entry(result):
    settings = {"tolerances": {"top_hits": 2}, "in_force": {"top_hits": 2, "auc": "1%"}, "limits": {"auc": 0.5}}
    return Entry("m", result.library, result.protocol, result=result, defined_in="test_m.py", **settings)


def encode_entry(entry):
    values = {field.name: getattr(entry, field.name) for field in fields(Entry)}
    return encode_report([Outcome(**values, metric_definitions=BUILT_IN_METRICS)])


@pytest.fixture(params=["one run", "repeats"])
def entry(request):
    runs = [evaluate_rows(), evaluate_rows(ROWS[2:]), evaluate_rows(ROWS[:-1])]
    return make_entry(foldbench.Result.from_repeats(runs if request.param == "repeats" else runs[:1]))


@pytest.fixture
def read_entry(tmp_path):
    def read_entry(text):
        (tmp_path / "x.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_document(tmp_path / "x.json").entries[0]

    return read_entry


def test_baseline_round_trip_keeps_every_measure(entry, read_entry):
    decoded = read_entry(encode_baseline(entry))
    assert vars(decoded) == {**vars(entry), "result": decoded.result}
    assert decoded.result.metrics == entry.result.metrics
    assert list(map(get_stored_queries, decoded.result.runs)) == list(map(get_stored_queries, entry.result.runs))


def test_report_contains_everything_in_a_baseline(entry, read_entry):
    text = encode_entry(entry)
    assert encode_baseline(read_entry(text)) == encode_baseline(entry)
    assert encode_entry(read_entry(text)) == text


@pytest.mark.parametrize(
    "reformat",
    [bytes, lambda text: text.replace(b"\n", b"\r\n"), lambda text: json.dumps(json.loads(text), indent=1).encode()],
    ids=["as written", "Windows line ends", "reindented"],
)
def test_report_of_several_batches_is_read_completely(read_entry, reformat):
    result = foldbench.evaluate(foldbench.matrix(np.random.default_rng(0).random((1500, 1500))), "scope1500")
    text = encode_entry(make_entry(result))
    assert read_entry(reformat(text)).result.queries == result.queries


def test_notes_on_the_run_stay_out_of_the_result(read_entry):
    entry = replace(make_entry(replace(evaluate_rows(), notes=["on the scores"])), notes=["on the run"])
    decoded = read_entry(encode_entry(entry))
    assert (decoded.result.notes, decoded.notes) == (["on the scores"], ["on the run"])


def test_report_keeps_facts_of_any_json_type(read_entry):
    result = replace(evaluate_rows(), facts={"rows_read": 12, "arguments": [["blastp", "-query", "{queries}"]]})
    assert read_entry(encode_entry(make_entry(result))).result.facts == result.facts


def test_a_baseline_on_scope1500_is_under_190_kb():
    """With E-values, and with relatives index all sorts of ranks, which makes the lines long."""
    library = foldbench.Library.load("scope1500")
    scores = np.random.default_rng(0).standard_normal((1500, 1500)) + 3 * (library.folds[:, None] == library.folds)
    result = foldbench.evaluate(foldbench.matrix(10 ** (2 - 1.5 * scores.round(2)), evalues=True), library)
    assert len(encode_baseline(make_entry(result)).encode()) < 190_000


def make_replacer(pattern, replacement):
    return lambda text: re.sub(pattern, replacement, text, count=1)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("corrupt_text", "cause"),
    [
        (lambda text: text[:900], "truncated"),
        (lambda text: "", "truncated"),
        (lambda text: "[]", "Expected `object`"),
        (lambda text: f"<<<<<<< HEAD\n{text}=======\n", "merge conflict"),
        (make_replacer(r'"adjusted_rank": [\d.]+,\n', '"adjusted_rank": NaN,\n'), "malformed"),
        (make_replacer(r'"top_hits": (\d+),\n', r'"top_hits": "\1",\n'), "got `str`"),
        (make_replacer(r'"top_hits": \d+,\n', ""), "lacks 'top_hits'"),
        (
            make_replacer(r'"top_hits": \d+,\n', '"top_hits": 11,\n'),
            "gives top_hits as 11, but its queries add up to 24",
        ),
        (make_replacer(r'"auc": [\d.]+,\n', '"auc": 0.5,\n'), "gives auc as 0.5"),
        (make_replacer(r'\n *(\{"id": |\[)"d1h6dh2".*', ""), "but its queries add up to"),
        (make_replacer(r'(\n *(\{"id": |\[)"d1h6dh2".*)', r"\1\1"), "lists a query twice"),
        (make_replacer(r'"d.81.1.5"', "null"), "got `null`"),
        (make_replacer(r'(?s)"queries": \[\n.*?\n \]', '"queries": []'), "no query"),
    ],
)
def test_corruption_error_names_the_cause(read_entry, version, corrupt_text, cause):
    with pytest.raises(CorruptFileError, match=f"x.json is damaged: .*{cause}"):
        read_entry(corrupt_text((STORED / f"format-{version}" / "baseline.json").read_text()))


def test_means_that_disagree_with_the_repeats_are_an_error(read_entry):
    text = encode_baseline(make_entry(foldbench.Result.from_repeats([evaluate_rows(), evaluate_rows(ROWS[2:])])))
    with pytest.raises(CorruptFileError, match=r"its repeats add up to 1\.5"):
        read_entry(text.replace('"top_hits": 1.5', '"top_hits": 1'))


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_files_of_earlier_releases_are_read_completely(path):
    """Never rewrite these files: they represent those that users have committed."""
    document = json.loads(path.read_text())
    for stored, entry in zip(document.get("results", [document]), read_document(path).entries, strict=True):
        written = json.loads(encode_entry(entry))["results"][0]
        for key in stored.keys() - {
            "format",
            "fields",
            "queries",
            "repeats",
            "baseline",
            "changes",
            "where",
            "by_overlap",
        }:
            assert written[key] == stored[key], key
        assert [run.metrics for run in entry.result.repeats] == [run["metrics"] for run in stored.get("repeats", [])]
        for index, query in enumerate(stored["queries"]):
            if "fields" in stored:
                values = [column[index] for column in map(entry.result.columns.get, stored["fields"])]
                assert [None if value != value else value for value in values] == query
            else:
                assert query.items() <= written["queries"][index].items()


def test_the_defaults_in_a_file_of_format_1_count_as_not_stated(read_entry):
    text = (STORED / "format-1" / "baseline.json").read_text()
    assert read_entry(text).tolerances == {}
    assert read_entry(text.replace('"top_hits": "3%"', '"top_hits": 5')).tolerances == {"top_hits": 5}


def test_a_column_of_a_later_release_is_ignored(read_entry):
    document = json.loads(encode_baseline(make_entry(evaluate_rows())))
    document["fields"].append("novel")
    document["queries"] = [[*line, 0.5] for line in document["queries"]]
    assert get_stored_queries(read_entry(json.dumps(document)).result) == get_stored_queries(evaluate_rows())


def test_every_query_field_has_a_stored_key():
    assert sorted(QueryRecord.__struct_fields__) == sorted(field.name for field in fields(foldbench.Query))


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("key", ["label", "answered", "found_at", "wrong_e1"])
def test_key_missing_from_one_query_is_an_error(read_entry, index, key):
    document = json.loads(encode_entry(make_entry(evaluate_rows())))
    del document["results"][0]["queries"][index][key]
    with pytest.raises(CorruptFileError, match=key):
        read_entry(json.dumps(document))
