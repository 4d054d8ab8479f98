from collections import Counter

import pytest

from pytest_foldbench import Library

from support import LABELS, format_table_text


def test_info(cli):
    lines = [line.split() for line in cli("library", "info", "tiny.tsv").out.splitlines()]
    assert lines[1] == ["3", "folds,", "4", "superfamilies,", "5", "families"]
    # Chance is (3 * 6/3 + 2 * 6/2) / 5.
    assert all(row in lines for row in (["fold", "5", "2.40"], ["foldseek", "none"], ["a.1", "3"]))


def test_export_has_no_labels_and_no_file_order(cli, tmp_path):
    (tmp_path / "set.fa").write_text("".join(f">{id} {label}\nacd\n" for id, label in LABELS.items()))
    lines = cli("library", "export", "set.fa").out.splitlines()
    assert sorted(lines[::2]) == [f">{id}" for id in LABELS]
    assert lines[::2] != sorted(lines[::2])
    assert lines[1::2] == ["ACD"] * 6
    assert set(cli("library", "export", "scope82", "--extra=secondary_structure").out.splitlines()[1]) <= set(
        "HGIEBTSL"
    )
    assert "no sequences" in cli("library", "export", "tiny.tsv").err
    assert "is an input" in cli("library", "export", "set.fa", "-o", "set.fa").err


@pytest.mark.parametrize("output", ["sample.fa", "sample.toml"])
def test_a_sample_is_seeded_capped_and_loads_again(cli, output):
    def load_sample(seed):
        assert (
            cli("library", "sample", "scope1500", "--size=200", "--per-fold=3", f"--seed={seed}", "-o", output).status
            == 0
        )
        return Library.load(output)

    sample, source = load_sample(1), Library.load("scope1500")
    assert len(sample) == 200
    assert max(Counter(sample.folds).values()) == 3
    assert set(zip(sample.ids, sample.labels, sample.sequences, strict=True)) < set(
        zip(source.ids, source.labels, source.sequences, strict=True)
    )
    assert list(sample.extras) == (["secondary_structure"] if "toml" in output else [])
    assert sample.ids == load_sample(1).ids
    assert sample.ids != load_sample(2).ids


def test_a_sample_rejects_existing_parts_and_compression_suffixes(cli, tmp_path):
    (tmp_path / "keep.fa").write_text("mine")
    statuses = [
        cli("library", "sample", "scope82", "--size=30", "-o", name).status for name in ("keep.toml", "x.fa.gz")
    ]
    assert statuses == [2, 2]
    assert (tmp_path / "keep.fa").read_text() == "mine"


def test_a_sample_keeps_queries_and_targets_apart(cli, tmp_path):
    (tmp_path / "q.txt").write_text(format_table_text([["a1"], ["b1"]]))
    (tmp_path / "spec.toml").write_text('labels = "tiny.tsv"\nqueries = "q.txt"')
    assert ".toml" in cli("library", "sample", "spec.toml", "--size=6").err
    cli("library", "sample", "spec.toml", "--size=6", "-o", "out/s.toml")
    assert {domain.id for domain in Library.load("out/s.toml").queries} == {"a1", "b1"}
    assert "only 6 domains" in cli("library", "sample", "spec.toml", "--size=7").err


def test_a_split_loads_again_as_python_gives_it(cli):
    assert cli("library", "split", "scope1500", "--by=fold", "--test=0.3", "--seed=4", "-o", "out/x.toml").status == 0
    for side, expected in zip(["train", "test"], Library.load("scope1500").split("fold", 0.3, 4), strict=True):
        saved = Library.load(f"out/x-{side}.toml")
        assert saved.digest == expected.digest
        assert saved.extras == expected.extras
        assert saved.fold_names == {fold: expected.fold_names[fold] for fold in expected.folds}


def test_overlap_counts_each_domain_once_and_writes_the_rest(cli, tmp_path):
    (tmp_path / "other.tsv").write_text(format_table_text([("q", "a.1.1.1"), ("c1", "c.3.1.1")]))
    lines = cli("library", "overlap", "tiny.tsv", "other.tsv", "-o", "rest.tsv").out.splitlines()
    assert [line.split()[:2] for line in lines[-6:-1]] == [
        ["sequence", "1"], ["family", "1"], ["superfamily", "1"], ["fold", "1"], ["nothing", "2"],
    ]  # fmt: skip
    assert Library.load("rest.tsv").ids == ("a3", "b1", "b2")
    assert "is an input" in cli("library", "overlap", "tiny.tsv", "other.tsv", "-o", "other.tsv").err


def test_overlap_omits_the_levels_that_the_other_library_lacks(cli, tmp_path):
    (tmp_path / "other.tsv").write_text("q\ta.1\nr\ta.2\n")
    lines = cli("library", "overlap", "tiny.tsv", "other.tsv").out.splitlines()
    assert [line.split()[:2] for line in lines[-3:]] == [["sequence", "0"], ["fold", "3"], ["nothing", "3"]]


def test_overlap_by_sequence_needs_no_labels(cli, tmp_path):
    (tmp_path / "bare.fa").write_text(f">x\n{Library.load('scope82').sequences[0]}\n")
    run = cli("library", "overlap", "scope82", "bare.fa", "--by=sequence", "-o", "rest.tsv")
    assert (run.status, len(Library.load("rest.tsv"))) == (0, 81)


def test_sample_of_a_library_with_decoys_is_an_error(cli, tmp_path):
    (tmp_path / "decoys.toml").write_text('base = "scope82"\n[decoys]\n')
    assert "has decoys. Sample it first" in cli("library", "sample", "decoys.toml", "--size=30", "-o", "small.toml").err
