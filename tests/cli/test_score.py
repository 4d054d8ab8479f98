import csv
import gzip
import subprocess
import sys

import numpy as np
import pytest

from pytest_foldbench import Library

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    get_shared_path,
    make_blast_rows,
    make_method_source,
)

# From a separate, literal implementation; 7868 and 7825 are also what Reseek's benchmark publishes for BLASTP.
FIGURES = ("queries", "adjusted_rank", "top_hits", "top5_hits", "sensitivity", "chance_adjusted_rank")
BY_BITS = {
    "fold": (10738, 439.911826, 7819, 8317, 0.154303, 752.759452),
    "superfamily": (10373, 646.993092, 7787, 8227, 0.232965, 1207.597416),
    "family": (8975, 887.414316, 6999, 7342, 0.453527, 2388.302396),
    "remote-fold": (5488, 922.301763, 139, 448, 0.000629, 923.184370),
    "remote-superfamily": (8636, 986.211887, 3416, 4058, 0.111193, 1306.956004),
    "lindahl-family": (8975, 894.325383, 6141, 7251, 0.353487, 2404.587744),
    "reseek": {"sepq_0.1": 0.087887, "sepq_1": 0.104430, "sepq_10": 0.124767},  # ranked by E-value
    "foldseek": {
        "queries": 3566,
        "sensitivity_family": 0.410923,
        "sensitivity_superfamily": 0.073997,
        "sensitivity_fold": 0.000492,
    },
}
BY_EVALUE = {
    "fold": (10738, 439.910616, 7868, 8364, 0.156421, 752.759452),
    "strict-superfamily": (10373, 649.758448, 7825, 8262, 0.235670, 1212.642630),
    "reseek": {"sepq_0.1": 0.087887, "sepq_1": 0.104430, "sepq_10": 0.124767},
}


def assert_figures(results, expected):
    assert sorted(result["protocol"] for result in results) == sorted(expected)
    for result in results:
        figures = expected[result["protocol"]]
        figures = figures if isinstance(figures, dict) else dict(zip(FIGURES, figures, strict=True))
        assert {name: round(result["metrics"][name], 6) for name in figures} == figures


@pytest.mark.parametrize(("options", "expected"), [([], BY_BITS), (["--score=evalue"], BY_EVALUE)])
def test_blast_on_scope40(cli, options, expected):
    hits, labels = get_shared_path("data/scope40-2.01.blastp.m8.gz"), get_shared_path("data/scope40-2.01.labels.tsv")
    run = cli("score", hits, "--library", labels, *options, *(f"--protocol={p}" for p in expected), report="r.json")
    assert_figures(run.results, expected)
    assert "156,319 rows read" in run.out


def test_blast_on_scope40_through_pytest(project):
    hits, labels = get_shared_path("data/scope40-2.01.blastp.m8.gz"), get_shared_path("data/scope40-2.01.labels.tsv")
    project.write_module(make_method_source(body=f"return foldbench.hits({str(hits)!r})"))
    assert_figures(project.run_update(f"--foldbench-library={labels}").results, {"fold": BY_BITS["fold"]})


def test_several_files_are_several_methods(cli, tmp_path):
    (tmp_path / "blast.m8").write_text(format_table_text(make_blast_rows()))
    scores = np.full((6, 6), -np.inf)
    for query, target, score in HITS:
        scores[list(LABELS).index(query), list(LABELS).index(target)] = score
    np.save(tmp_path / "dense.npy", scores)
    run = cli(
        "score", "blast.m8", "dense.npy", "--ids=library", "--library=tiny.tsv", "--report=r.tsv", report="r.json"
    )
    assert {r["method"]: (r["status"], get_headline_metrics(r["metrics"])) for r in run.results} == dict.fromkeys(
        ["blast", "dense"], ("measured", EXPECTED_METRICS)
    )
    assert "foldbench: tiny, fold, 5 queries" in run.out
    rows = list(csv.DictReader((tmp_path / "r.tsv").read_text().splitlines(), delimiter="\t"))
    assert [float(row["mean_rank"]) for row in rows] == [2, 3.5, 3, 1, 2] * 2


def test_compressed_pipe(cli):
    command = [
        sys.executable,
        "-m",
        "pytest_foldbench",
        "score",
        "-",
        "--library=tiny.tsv",
        "--lower-is-better",
        "--query=b2",
    ]
    run = subprocess.run(
        command, input=gzip.compress(format_table_text(HITS).encode()), capture_output=True, check=True
    )
    assert b"Ranks of the relatives of b2: 1\n" in run.stdout


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["gone.tsv"], "can't read gone.tsv"),
        (["hits.tsv", "--library=scope82"], "hits.tsv, line 1: the query 'a1' is not in scope82"),
        (["hits.tsv", "--library=nothing"], "unknown library 'nothing'"),
        (["hits.tsv", "--format=sam"], "unknown format 'sam'"),
        (["hits.tsv", "--protocol=class"], "unknown protocol 'class'"),
        (["hits.tsv", "--scheme=pfam"], "unknown scheme 'pfam'"),
        (["hits.tsv", "--report=hits.tsv"], "would be overwritten"),
        (["hits.tsv", "--report=tiny.tsv"], "would be overwritten"),
        (["hits.tsv", "--query=zz"], "'zz' is not a query"),
        (["hits.tsv", "hits.tsv"], "given twice"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, tmp_path, args, message):
    (tmp_path / "hits.tsv").write_text(format_table_text(HITS))
    run = cli("score", "--library=tiny.tsv", *args)
    assert run.status == 2
    assert run.out == ""
    assert run.err.count("\n") == 1
    assert message in run.err


def test_report_never_replaces_a_part_of_the_library(cli, tmp_path):
    (tmp_path / "hits.tsv").write_text(format_table_text(HITS))
    (tmp_path / "names.tsv").write_text("1\tcf\ta.1\t-\tGlobin-like\n")
    (tmp_path / "spec.toml").write_text('labels = "tiny.tsv"\nnames = "names.tsv"')
    run = cli("score", "hits.tsv", "--library=spec.toml", "--report=names.tsv")
    assert run.status == 2
    assert "would be overwritten" in run.err


def test_query_listing_rejects_report(cli):
    assert "writes no report" in cli("score", "x", "--library=tiny.tsv", "--query=a1", "--report=r.json").err


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"x.npy {option}" for option in ["--score=x", "--columns=a,b", "--unknown=skip", "--format=blast"]),
        *(f"x.npy {option}" for option in ["--symmetric", "--no-symmetric", "--pool=mean"]),
        *(f"hits.tsv {option}" for option in ["--ids=ids.txt", "--query-ids=ids.txt", "--layer=0"]),
        *(f"--embeddings=x.npy {option}" for option in ["--evalues", "--format=matrix", "--unknown=error"]),
    ],
)
def test_option_that_no_input_uses_is_rejected(cli, tmp_path, arguments):
    np.save(tmp_path / "x.npy", np.eye(6))
    (tmp_path / "hits.tsv").write_text(format_table_text(HITS))
    (tmp_path / "ids.txt").write_text("\n".join(LABELS))
    run = cli("score", "--library=tiny.tsv", *arguments.split())
    assert run.status == 2
    assert f"{arguments.split()[1].partition('=')[0]} is for " in run.err


def test_verbose_prints_the_schema_as_options(cli, tmp_path):
    (tmp_path / "hits.csv").write_text(format_table_text([("Hit", "Query", "Bit score"), ("a2", "a1", 5)], ","))
    expected = "hits was read as: --format table --columns=hit,query,bitscore --score 3 --higher-is-better"
    assert expected in cli("score", "hits.csv", "--library=tiny.tsv", "-v").out


def test_reference_rows_are_shown_and_not_stored(cli, tmp_path):
    library = Library.load("scope1500")
    (tmp_path / "mine.tsv").write_text(format_table_text([(*library.ids[:2], 5)]))
    run = cli("score", "mine.tsv", "--library=scope1500", "--reference=blastp", report="r.json")
    assert "blastp" in run.out
    assert [result["method"] for result in run.results] == ["mine"]
    assert "unknown reference" in cli("score", "mine.tsv", "--library=scope1500", "--reference=blat").err
