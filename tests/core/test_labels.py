"""Placeholders, missing levels, label lists, Unicode forms, and lines that are not domains."""

import gzip
import hashlib
import unicodedata

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.core import input_limits
from pytest_foldbench.core.subsets import OVERLAP_LEVELS, compute_overlap
from pytest_foldbench.io.libraries.extras import get_file_suffix
from pytest_foldbench.io.libraries.loading import load_training_set

from support import format_table_text, get_shared_path

FLAT = [(f"p{index}", ["globin", "barrel", "ig"][index % 3]) for index in range(12)]
NFC, NFD = (unicodedata.normalize(form, "hélice") for form in ("NFC", "NFD"))


@pytest.fixture
def load(tmp_path):
    def load(content, name="set.txt", **options):
        (tmp_path / name).write_text(content)
        return Library.load(tmp_path / name, **options)

    return load


def build_library(labels, **options):
    return Library("test", [f"p{index}" for index in range(len(labels))], labels, **options)


@pytest.mark.parametrize(
    "text", ["No_clan", "unassigned", "None", "NA", "-", "no hit", "Not classified", "-1", "(n/a)"]
)
def test_a_placeholder_is_refused_until_declared(load, text):
    with pytest.raises(FoldbenchError, match="--missing-label"):
        load(format_table_text([*FLAT, ("p12", text)]))
    assert load(format_table_text([*FLAT, ("p12", text)]), missing_label=text).group_codes[:, -1].max() < 0

    rows = format_table_text([("id", "clan", "family"), ("p0", text, "F1"), ("p1", text, "F2"), ("p2", "C1", text)])
    with pytest.raises(FoldbenchError, match="--missing-label"):
        load(rows, label_columns="clan,family")
    assert load(rows, label_columns="clan,family", missing_label=text).labels == ("(F1).F1", "(F2).F2", "C1")


@pytest.mark.parametrize("text", ["Nudix", "NAD-binding", "nanobody", "no.3", "UNC-45", "1"])
def test_a_name_that_resembles_a_placeholder_is_a_group(text):
    assert build_library([text]).labels == (text,)


def test_each_placeholder_must_be_declared(load):
    load(format_table_text([("p0", "No_clan.F1"), ("p1", "NA.F2"), ("p2", "F1.x")]), "l.tsv", scheme="flat")
    spec = 'labels = "l.tsv"\nscheme = "levels"\nmissing_label = '
    with pytest.raises(FoldbenchError, match="placeholder 'NA'"):
        load(spec + '"no_clan"', "s.toml")
    assert load(spec + '["No_clan", "NA"]', "s.toml").folds.tolist() == ["(F1)", "(F2)", "F1"]


def test_a_missing_number_ends_a_numbered_label():
    labels = ["1.10.8.-", "1.10.-.-", "1.10.8.10"]
    assert build_library(labels, scheme="cath", missing_label="-").labels == ("1.10.8", "", "1.10.8.10")
    with pytest.raises(FoldbenchError, match="not a cath label"):
        build_library(["1..8.10"], scheme="cath")


@pytest.mark.parametrize(
    ("scheme", "cell", "expected"),
    [
        ("cath", "1.10.8,1.10.8", "1.10.8"),
        ("cath", "1.10.8.10; 1.10.8.20", "1.10.8"),
        (None, "a.1.1.1|a.1.1.2", "a.1.1"),
        (None, "globin;globin", "globin"),
        (None, "globin;", "globin;"),
        (None, "globin, short", "globin, short"),
    ],
)
def test_several_labels_are_read_as_far_as_they_agree(scheme, cell, expected):
    assert build_library([cell], scheme=scheme).labels == (expected,)


@pytest.mark.parametrize(("scheme", "labels"), [("cath", ["1.10.8,1.10.9"]), (None, ["ig", "globin;ig"])])
def test_labels_of_different_folds_in_one_cell_are_refused(scheme, labels):
    with pytest.raises(FoldbenchError, match="different folds"):
        build_library(labels, scheme=scheme)


def test_two_unicode_forms_are_one_group():
    assert build_library([NFC, NFD]).labels == (NFC, NFC)
    assert build_library([f"{NFC}.a", f"{NFD}.b"], scheme="levels").folds.tolist() == [NFC, NFC]
    assert Library("other", ["x", "y"], [NFC, "ig"]).without(build_library([NFD]), by="fold").ids == ("y",)


def test_a_library_in_one_unicode_form_keeps_its_digest():
    assert build_library([NFD]).digest == hashlib.sha256(f"flat\np0\t{NFD}\t\t3".encode()).hexdigest()


@pytest.mark.parametrize("footer", ["Total,12", "total domains:,12\n(12 rows)", '"Grand Total","12"', "Gesamt,12"])
def test_a_footer_is_not_a_domain(load, footer):
    assert load(format_table_text(FLAT, ",") + footer).ids == tuple(dict(FLAT))


@pytest.mark.parametrize("footer", ["Mean,3.5", "Exported,2026-01-09", "Folds,3"])
def test_a_numeric_last_row_below_named_labels_is_refused(load, footer):
    with pytest.raises(FoldbenchError, match="looks like a footer"):
        load(format_table_text(FLAT, ",") + footer)


def test_a_footer_below_integer_labels_is_not_a_domain(load):
    assert load(format_table_text([("p0", 1), ("p1", 1), ("p2", 3), ("p3", 3), ("Total", 4)])).ids == (
        "p0",
        "p1",
        "p2",
        "p3",
    )


def test_a_first_row_without_digits_is_not_dropped(load):
    rows = [("insulin", "hormone"), *FLAT]
    with pytest.raises(FoldbenchError, match="could be a header or a domain"):
        load(format_table_text(rows))
    assert len(load(format_table_text([("id", "label"), *rows]))) == 13


def test_the_domain_limit_ignores_unused_label_rows(load, tmp_path, monkeypatch):
    monkeypatch.setattr(input_limits, "DOMAINS", 5)
    (tmp_path / "l.tsv").write_text(format_table_text(FLAT))
    assert load(">p1\nAC\n", labels=tmp_path / "l.tsv").labels == ("barrel",)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("d1dy9.1", b"ATOM      1  N   GLY A   1", ".pdb"),
        ("d1dy9.1.gz", gzip.compress(b"HEADER    SCOP", mtime=0), ".pdb.gz"),
        ("d1dy9.1.ent", b"HEADER    SCOP", ".ent"),
        ("d1dy9.1", b"HHsearch 1.5", ""),
    ],
)
def test_only_a_pdb_file_without_a_suffix_gets_one(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert get_file_suffix(tmp_path / name, "d1dy9.1") == expected


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("no-clan/labels.tsv", {"label_columns": "clan,family", "missing_label": "No_clan"}, (1.401852, 18, 18)),
        ("no-clan/empty.tsv", {"label_columns": "clan,family"}, (1.401852, 18, 18)),
        ("ted-labels/double.tsv", {"scheme": "cath"}, (1.131944, 12, 12)),
        ("pfam-fasta/pfam.fa", {}, (1.12963, 9, 9)),
    ],
)
def test_label_files_from_the_field(path, options, expected):
    path = get_shared_path(f"cases/{path}")
    result = foldbench.evaluate(foldbench.hits(path.with_name("hits.tsv")), Library.load(path, **options))
    actual = result.metrics["adjusted_rank"], result.metrics["top_hits"], len(result.queries)
    assert actual == pytest.approx(expected, abs=1e-6)


def test_a_pfam_header_has_its_family_in_the_third_word(load):
    library = load(">A_X/8-47 A.1 PF00042.7;Globin;\nAC\n>B_X/3-42 B.1 PF00047.2;ig;\nDE\n")
    assert (library.ids, library.labels) == (("A_X/8-47", "B_X/3-42"), ("PF00042", "PF00047"))
    assert library.fold_names == {"PF00042": "Globin", "PF00047": "ig"}


@pytest.mark.parametrize("description", ["", "Hemoglobin alpha chain", "length=2"])
def test_an_unlabelled_training_set_is_matched_by_sequence(tmp_path, description):
    (tmp_path / "training.fa").write_text(f">t1 {description}\nde\n")
    library = build_library(["a.1.1.1", "a.1.1.1"], sequences=["AC", "DE"])
    training_set = load_training_set(tmp_path / "training.fa", {})
    assert [OVERLAP_LEVELS[index] for index in compute_overlap(library, training_set)] == ["nothing", "sequence"]
    with pytest.raises(FoldbenchError, match="has no sequences"):
        compute_overlap(build_library(["a.1.1.1"]), training_set)


@pytest.mark.parametrize(
    "text",
    ["#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#SPILL!", "#GETTING_DATA", "#BEZUG!", "#¡REF!", "Err:502"],
)
def test_a_spreadsheet_error_value_is_not_a_group(text):
    with pytest.raises(FoldbenchError, match="placeholder"):
        build_library(["globin", text])
    assert build_library(["globin", text], missing_label=text).labels == ("globin", "")
