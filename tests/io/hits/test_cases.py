"""Inputs in the formats of this field, with independently computed expected values."""

import re
import shlex

import pytest

from support import get_shared_path

PERFECT = (1.333333, 9, 9)
# The directory, the arguments, and the adjusted rank, T and queries.
ACCEPTED = [
    ("foldseek-server", "hits.m8", PERFECT),
    ("foldseek-server", "hits.m8 --format foldseek", PERFECT),
    ("foldseek-modes", "prob-evalue-bits.m8.gz", (1.970513, 51, 52)),
    ("foldseek-modes", "tm-align-no-self.m8.gz --format foldseek-tm", (1.416026, 52, 52)),
    ("foldseek-modes", "lol-align-no-self.m8.gz --format foldseek-tm", (1.373397, 52, 52)),
    ("last-tab", "hits.tab --score 1", (1.058333, 20, 20)),
    ("last-tab", "hits.tab --format last", (1.058333, 20, 20)),
    ("hh-blasttab", "hits.m8", (1.638889, 9, 12)),
    ("index-padding", "hits.tsv", (3.3125, 12, 16)),
    ("gtalign", "out", (1.518519, 8, 9)),
    ("no-clan", "hits.tsv --library empty.tsv --id-column id --label-columns clan,family", (1.401852, 18, 18)),
    ("ted-labels", "hits.tsv --library double.tsv --scheme cath", (1.131944, 12, 12)),
    ("ted-labels", "hits.tsv --library topology.tsv --scheme cath --protocol superfamily", (1.151515, 11, 11)),
    ("pfam-fasta", "hits.tsv --library pfam.fa", (1.12963, 9, 9)),
    ("vector-table", "--embeddings vectors.csv", (1.222222, 12, 12)),
    ("eat", "hits.txt --score 'Embedding distance'", PERFECT),
    ("usalign", "hits.tsv", (1.166667, 9, 9)),
    ("dali", "out", PERFECT),
    ("progres", "hits.txt", PERFECT),
    ("text-matrix", "sim.csv", (1.166667, 9, 9)),
    ("text-matrix", "named.csv", (1.166667, 9, 9)),
    ("cath-hdf5-ids", "hits.tsv --library labels.csv --scheme cath", PERFECT),
    ("ecod-hh-ids", "hits.tsv --library domains.txt", PERFECT),
    ("ecod-hh-ids", "hits.tsv --library ecod.fa --scheme ecod", PERFECT),
    ("scop2", "hits.tsv --library two.txt", PERFECT),
    ("scop2", "hits.tsv --library scop-cla.txt", PERFECT),
    (
        "level-columns",
        "hits.tsv --library tape.csv --label-columns class_label,fold_label,superfamily_label,family_label",
        PERFECT,
    ),
]
# The directory, the arguments, the option that the error offers first, and the figures with that option.
TM_FORMAT = "--format foldseek-tm"
REJECTED = [
    ("tm-in-evalue", "three.m8 --library lib.toml", "--higher-is-better", {"adjusted_rank": 1}),
    (
        "swapped",
        "subset.tsv --library subset.toml",
        "--columns target,query,qlo,qhi,ql,tlo,thi,tl,pctid,pvalue",
        {"top_hits": 4},
    ),
    ("file-per-query", "out", "--score order", (1.027778, 12, 12)),
    ("pyhmmer", "hits.tbl", "--assume-complete", (3.375, 5, 12)),
    (
        "query-vectors",
        "--embeddings targets.npy --query-embeddings queries.npy --library lib.toml",
        "--ids targets.txt --query-ids queries.txt",
        (1.148148, 17, 18),
    ),
    ("decoys", "hits.tsv", "--unknown wrong", {"top_hits": 0}),
    ("own-score", "hits.csv", "--score 3", (2, 0, 4)),
    ("level-columns", "hits.tsv --library tape.csv", "--label-columns 3,4,5,6", PERFECT),
    ("foldseek-modes", "tm-align-no-self.m8.gz", TM_FORMAT, (1.416026, 52, 52)),
    ("foldseek-modes", "lol-align-no-self.m8.gz", TM_FORMAT, (1.373397, 52, 52)),
    ("foldseek-modes", "tm-align-no-self.m8.gz --format foldseek", TM_FORMAT, (1.416026, 52, 52)),
    ("special-tokens", "--embeddings residues.npz --pool mean --library lib.fa", "--trim 1,1", (1.34375, 14, 16)),
    ("no-clan", "hits.tsv --id-column id --label-columns clan,family", "--missing-label No_clan", (1.401852, 18, 18)),
]


@pytest.fixture
def run_case(cli, monkeypatch, tmp_path):
    def run_case(directory, arguments):
        monkeypatch.chdir(get_shared_path(f"cases/{directory}"))
        return cli("score", "--library=labels.tsv", *shlex.split(arguments), report=str(tmp_path / "r.json"))

    return run_case


@pytest.mark.parametrize(("directory", "arguments", "expected"), ACCEPTED)
def test_accepted_case_gives_the_expected_metrics(run_case, directory, arguments, expected):
    run = run_case(directory, arguments)
    assert run.err == ""
    assert (
        tuple(round(run.results[0]["metrics"][name], 6) for name in ("adjusted_rank", "top_hits", "queries"))
        == expected
    )


@pytest.mark.parametrize(("directory", "arguments", "advice", "expected"), REJECTED)
def test_first_hint_of_an_error_gives_the_expected_metrics(run_case, directory, arguments, advice, expected):
    rejection = run_case(directory, arguments)
    assert rejection.status == 2
    # As in `format="x" (--format x)`, `columns="x" (--columns)` or, if the user chooses the value, `(--score)`.
    keyword_value, option, value = re.search(r'(?:="([^"]*)" )?\((--[a-z-]+)(?: ([^)]+))?', rejection.err).groups()
    assert advice.startswith(f"{option} {value or keyword_value or ''}".strip())
    metrics = run_case(directory, f"{arguments} {advice}").results[0]["metrics"]
    if isinstance(expected, tuple):
        expected = dict(zip(("adjusted_rank", "top_hits", "queries"), expected, strict=True))
    assert {name: round(metrics[name], 6) for name in expected} == expected


@pytest.mark.parametrize("unknown", ["wrong", "skip"])
def test_decoys_are_not_merged_with_their_targets(run_case, unknown):
    assert run_case("decoys", f"hits.tsv --unknown {unknown}").results[0]["metrics"]["top_hits"] == 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("title.txt", ": 6 domains"),
        ("header.csv", ": 6 domains"),
        ("third-column.txt", "--label-columns"),
        ("lengths.fa", "--labels"),
    ],
)
def test_flat_labels(cli, name, message):
    run = cli("library", "info", get_shared_path(f"cases/flat-labels/{name}"))
    assert message in run.out + run.err
