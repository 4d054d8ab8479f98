import bz2
import gzip
import hashlib
import lzma
import subprocess
import sys
from collections import Counter

import pytest

from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.core import input_limits

import reference
from support import LABELS, ROOT, format_table_text

ROWS = list(LABELS.items())
FASTA = "".join(f">{id} {label} (A:) a > b\nacdef\nGHIK\n" for id, label in ROWS)


@pytest.fixture
def load(tmp_path):
    def load(content, name="set.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Library.load(tmp_path / name, **options)

    return load


def get_labels_by_id(library):
    return dict(zip(library.ids, library.labels, strict=True))


def test_bundled_libraries_follow_their_recipe():
    small, large = Library.load("scope82"), Library.load("scope1500")
    sizes = sorted(Counter(map(reference.get_fold, small.labels)).values(), reverse=True)
    assert sizes == [8, 5, 4, 3, 3, 2, 2] + [1] * 55
    assert len(large) == 1500
    for library in (small, large):
        assert list(library.ids) == sorted(library.ids, key=lambda id: hashlib.sha256(id.encode()).digest())
        assert all(40 <= len(d.sequence) == len(d.extras["secondary_structure"]) <= 400 for d in library)
        assert all(library.fold_names[reference.get_fold(label)] for label in library.labels)
    assert (
        sum(file.stat().st_size for file in (ROOT / "pytest_foldbench/datasets/data").glob("scope*.tsv.gz")) < 650_000
    )


SAVED_TABLES = {
    "tabs": format_table_text(ROWS),
    "commas and a header": format_table_text([("id", "label"), *ROWS], ","),
    "an unknown header": format_table_text([("PDB thing", "where it goes"), *ROWS], ";"),
    "columns swapped under a header": format_table_text([("SCCS", "Domain ID"), *(row[::-1] for row in ROWS)]),
    "the label first": format_table_text(row[::-1] for row in ROWS),
    "the label first, under an unknown header": format_table_text([("where", "what"), *(row[::-1] for row in ROWS)]),
    "a class and a resolution beside the label": format_table_text(
        [("id", "class", "resolution", "scop_sccs"), *((id, label[0], "1.80", label) for id, label in ROWS)]
    ),
    "each level in a column": format_table_text(
        [("id", "fold", "family"), *((id, label.rsplit(".", 2)[0], label) for id, label in ROWS)]
    ),
    "aligned with spaces": format_table_text(ROWS, "    "),
    "a spreadsheet": "\ufeff"
    + format_table_text(
        [("My set, 2026", "", ""), ("", "", ""), ("ID", "Label", ""), *ROWS, ("", "", "")], ";", "\r\n"
    ),
    "write.csv": format_table_text(
        [('""', '"x"', '"y"'), *((f'"{n}"', f'"{i}"', f'"{x}"') for n, (i, x) in enumerate(ROWS))], ","
    ),
    "write.table": format_table_text(
        [('"id"', '"label"'), *((f'"{n}"', f'"{i}"', f'"{x}"') for n, (i, x) in enumerate(ROWS))], " "
    ),
    "semicolons in a description": format_table_text([("id", "label", "x"), *((*row, "a; b") for row in ROWS)], ","),
    "a name beside the id": format_table_text([("scop_id", "label", "name"), *((*row, "globin") for row in ROWS)]),
    "two files joined, each with a mark": "".join(
        "\ufeff" + format_table_text(rows, ",") for rows in (ROWS[:3], ROWS[3:])
    ),
    "upper case": format_table_text((id, label.upper()) for id, label in ROWS),
    "old Mac line ends": format_table_text(ROWS, ending="\r"),
    "comments and gaps": "# made by hand\n\n" + format_table_text(ROWS, " ,\t", "\n\n").replace(",", "").rstrip(),
    "gzip": gzip.compress(format_table_text(ROWS).encode(), mtime=0),
    "bzip2": bz2.compress(format_table_text(ROWS).encode()),
    "xz": lzma.compress(format_table_text(ROWS).encode()),
}


@pytest.mark.parametrize("kind", SAVED_TABLES)
def test_label_tables_as_people_save_them(load, kind):
    assert get_labels_by_id(load(SAVED_TABLES[kind])) == LABELS


@pytest.mark.parametrize(
    "text",
    [
        FASTA,
        "\ufeff" + FASTA.replace("\n", " \r\n\r\n"),
        "A title\n" + FASTA.replace("GHIK", ";note\nGH IK*"),
        "".join(f">{id}/{label}\nACDEFGHIK\n" for id, label in ROWS).rstrip(),
    ],
)
def test_fasta_files_as_people_save_them(load, text):
    library = load(gzip.compress(text.encode(), mtime=0), "my.set.fa.gz")
    assert library.name == "my.set"
    assert get_labels_by_id(library) == LABELS
    assert {domain.sequence for domain in library} == {"ACDEFGHIK"}


def test_ids_stay_text(load):
    ids = ("007", "7", "1e10", "NA", "d1o7d.1", "d1o7d.2", "e7qsdA1", "e7qsda1")
    assert load(format_table_text(((id, "a.1.1.1") for id in ids), ",")).ids == ids


FLAT = [(f"d{n}", f"kind{'xyz'[n % 3]}") for n in range(12)]


@pytest.mark.parametrize(
    "text",
    [
        format_table_text([("Entry", "Pfam"), *FLAT]),
        format_table_text([("ted_id", "where"), *FLAT], ","),
        format_table_text([("My labels",), *FLAT], " "),
        format_table_text([("Column1", "Column2"), *FLAT], ","),
        format_table_text([("SCOPe40", "2024"), ("chain", "fold"), *FLAT], ","),
        format_table_text([("SCOPe40", "labels"), ("id", "fold"), *FLAT], " "),
        format_table_text([("pdb_id", "name", "fold"), *((f"1{id}", id, fold) for id, fold in FLAT)]),
        format_table_text([("description", "id", "fold"), *(("Globin, short", *row) for row in FLAT)], ";"),
        "".join("\ufeff" + format_table_text([("id", "label"), *rows], ",") for rows in (FLAT[:5], FLAT[5:])),
        format_table_text([("", 0, 1), *((n, *row) for n, row in enumerate(FLAT))], ","),
        format_table_text([("id", "family", "fold"), *((id, f"f{id}", fold) for id, fold in FLAT)]),
        format_table_text([("id", "length", "class_label", "fold_label"), *((id, 99, "a", fold) for id, fold in FLAT)]),
        format_table_text([("pdb", "chain", "fold"), *((id, "A", fold) for id, fold in FLAT)]),
    ],
)
def test_flat_labels_are_found_among_headers_and_other_columns(load, text):
    assert get_labels_by_id(load(text)) == dict(FLAT)


@pytest.mark.parametrize(
    "text",
    [
        format_table_text([("id", "class", "fold", "superfamily"), *((id, "a", 1, 2) for id, _ in FLAT)]),
        format_table_text([("id", "family", "cluster"), *((id, fold, 7) for id, fold in FLAT)]),
        format_table_text([("id", "scop", "cath"), *((id, "a.1.1.1", "1.10.8.10") for id, _ in FLAT)]),
        format_table_text([("domain", "C", "A", "topology"), *((id, 1, 10, 8) for id, _ in FLAT)]),
        format_table_text([("id", "label", "ec_class"), *((id, fold, "1.1.1.1") for id, fold in FLAT)]),
        format_table_text((id, fold, 120) for id, fold in FLAT),
        format_table_text(((id, fold, 120) for id, fold in FLAT), " "),
    ],
)
def test_columns_that_could_all_be_the_label_are_refused(load, text):
    with pytest.raises(FoldbenchError, match="could be any of the columns"):
        load(text)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (">x\nHH EE\n", "has blanks"),
        (">x\nHH\n#E\n", "as comments do"),
        (">x.pdb_A\nH\n>x.pdb_B\nE\n", "both one domain"),
        (None, "name too long"),
    ],
)
def test_extras_that_would_be_misread(tmp_path, extra, message):
    (tmp_path / "l.tsv").write_text("x\ta.1.1.1\n")
    (tmp_path / "e.fa").write_text(extra or "")
    (tmp_path / "s.toml").write_text(f'labels = "l.tsv"\n[extras]\ne = "{"e.fa" if extra else "e" * 300}"')
    with pytest.raises(FoldbenchError, match=message):
        Library.load(tmp_path / "s.toml")


@pytest.mark.parametrize("above", [[("p1", "alone")], [("myoglobin", "kindx")], [("p1", "a"), ("p2", "a")]])
def test_domains_above_a_row_without_digits_are_no_title(load, above):
    rows = [*above, ("ubiquitin", "grasp"), *FLAT]
    assert get_labels_by_id(load(format_table_text(rows))) == dict(rows)


def test_folds_may_be_numbers_beside_other_numbers(load):
    assert load("id,fold,size\nx1,7,120\nx2,8,99\n").labels == ("7", "8")


def test_a_header_among_the_rows_is_refused(load):
    with pytest.raises(FoldbenchError, match="line 4 is a header"):
        load(format_table_text([*FLAT[:3], ("label", "id"), *(row[::-1] for row in FLAT[3:])]))


def test_a_decoy_does_not_take_the_label_of_its_source(load, tmp_path):
    (tmp_path / "labels.tsv").write_text(format_table_text(ROWS))
    (tmp_path / "all.fa").write_text("".join(f">{id}\nAC\n>{id}_r\nCA\n" for id in LABELS))
    spec = 'sequences = "all.fa"\nlabels = "labels.tsv"\n'
    assert get_labels_by_id(load(spec + 'unlabelled = "skip"', "s.toml")) == LABELS
    with pytest.raises(FoldbenchError, match="no label for 'a1_r'"):
        load(spec, "s.toml")


@pytest.mark.parametrize(
    "text",
    [
        "0\na2\nb1\n",
        ",0\n0,a2\n1,b1\n",
        ",id\n0,a2\n1,b1\n",
        '"","x"\n"1","a2"\n"2","b1"\n',
        '"x"\n"1" "a2"\n"2" "b1"\n',
        "query_id\na2\nb1\n",
        "Domain name\r\na2\r\nb1\r\n",
        "a2\ta.1.1.2\nb1\ta.10.1.1\n",
        "a2\ta1\nb1\tb1\n",
        None,
    ],
)
def test_lists_of_ids_as_people_save_them(load, tmp_path, text):
    (tmp_path / "labels.tsv").write_text(format_table_text(ROWS))
    (tmp_path / "q.txt").write_text(text or "a1 a2\nb1 b2\n")
    spec = 'labels = "labels.tsv"\nqueries = "q.txt"'
    if text:
        assert [query.id for query in load(spec, "s.toml").queries] == ["a2", "b1"]
    else:
        with pytest.raises(FoldbenchError, match=r"q\.txt has several ids on a line"):
            load(spec, "s.toml")


def test_flat_labels_may_hold_spaces(load):
    for separator in "\t, ":
        rows = [("name", "fold"), ("x1", "TIM barrel"), ("x2", "TIM\xa0barrel"), ("x3", "TIM like")]
        assert load(format_table_text(rows, separator)).labels == ("TIM barrel", "TIM barrel", "TIM like")


@pytest.mark.parametrize(
    ("scheme", "folds"), [("cath", ["1.10.8", "1.10.9"]), ("ecod", ["1", "1"]), ("scop", ["1.10", "1.10"])]
)
def test_the_scheme_says_what_a_fold_is(load, scheme, folds):
    assert list(load("x 1.10.8.10\ny 1.10.9.10\n", scheme=scheme).folds) == folds


def test_ecod_columns_are_found_by_name(load):
    header = ("uid", "ecod_domain_id", "manual_rep", "t_id", "architecture_name", "x_name")
    library = load(
        format_table_text([header, (1, "e1A1", "", "7.1.1.0", "a b", "Rolls"), (2, "e1a1", "", "7.1.1.0", "", "Rolls")])
    )
    assert library.scheme.name == "ecod"
    assert library.ids == ("e1A1", "e1a1")
    assert library.fold_names == {"7": "Rolls"}
    assert library.group_codes[0, 0] != library.group_codes[0, 1]  # family 0 is no family


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no labels"),
        ("id,fold\n", "holds no labels"),
        ("x1\nx2\n", "one column"),
        ("x 1.10.8.10\ny 1.10.8.20\n", "`scheme`"),
        ("x1\ta.1.1.1\nx1\ta.1.1.1\n", "line 2: repeated id 'x1'"),
        ("x1\tNA\nx2\ta.1.1.1\nx3\ta.1.1.1\n", "'x1' has the placeholder 'NA'"),
        ("x1\ta.1.1.1\nx2\ta.1.1.1\nx3\n", "no label for 'x3'"),
        ("x1\ta.1.1.1\nx2\tglobin\n", "'globin' of 'x2' is not a scop label"),
        ("x1\tglobin\nx2\ta.1.1.1\n", "'globin' of 'x1' is not a scop label"),
        ("x1\tGlobin\nx2\tglobin\n", "differ only in case"),
        (">x a.1.1.1\nAC\n>x a.1.1.1\nAC\n", "line 3: repeated id 'x'"),
        (">x a.1.1.1\nAC\n>y\nAC\n", "no label for 'y'"),
        (">x a.1.1.1\n>y a.1.1.1\nAC\n", "'x' has no sequence"),
        (">x a.1.1.1\nAC-D\n", "holds '-'"),
        (">x Hemoglobin alpha chain\nAC\n", "looks like a description"),
        (format_table_text(ROWS).encode("utf-16"), "not UTF-8"),
        (gzip.compress(FASTA.encode(), mtime=0)[:-12], "can't read"),
    ],
)
def test_errors_name_the_file_and_the_cause(load, text, message):
    with pytest.raises(FoldbenchError, match=message) as raised:
        load(text)
    assert "set.txt" in str(raised.value)


def test_a_label_file_may_list_more_and_spell_multi_chain_ids_otherwise(load, tmp_path):
    (tmp_path / "labels.tsv").write_text("d1o7d.1\ta.8.3.1\nd1o7d.2\tb.30.5.6\nd9xyza_\tc.1.1.1\n")
    library = load(">g1o7d.2\nAC\n>g1o7d.1\nAC\n", labels=tmp_path / "labels.tsv")
    assert get_labels_by_id(library) == {"g1o7d.2": "b.30.5.6", "g1o7d.1": "a.8.3.1"}


def test_a_toml_spec_with_every_part(load, tmp_path):
    (tmp_path / "pdb").mkdir()
    for name in [*(f"{id}.pdb.gz" for id in LABELS), "a1x.pdb", "README"]:
        (tmp_path / "pdb" / name).touch()
    (tmp_path / "s.fa").write_text(">stray\nAC\n" + FASTA)
    (tmp_path / "3di.fa").write_text("".join(f">{id}/{label}\ndv{id}\n" for id, label in ROWS))
    (tmp_path / "l.csv").write_text(format_table_text(ROWS, ","))
    (tmp_path / "q.txt").write_text("id\r\nb1\r\n\r\na1\r\nstray\r\n")
    (tmp_path / "t.txt").write_text("a2\nb2\nc1\n")
    (tmp_path / "names.txt").write_text("1\tcf\ta.1\t-\tGlobin-like\n")
    spec = (
        '\ufeffname = "mine"\r\nsequences = "s.fa"\nlabels = "l.csv"\nunlabelled = "skip"\nqueries = "q.txt"\n'
        'targets = "t.txt"\nnames = "names.txt"\n[extras]\n3di = "3di.fa"\nstructure = "pdb"\n'
    )
    library = load(spec, "spec.toml")
    assert library.name == "mine"
    assert get_labels_by_id(library) == LABELS
    assert library.fold_names == {"a.1": "Globin-like"}
    assert [d.id for d in library.queries] == ["a1", "b1"]
    assert [d.id for d in library.targets] == ["a2", "b2", "c1"]
    assert library.queries[0].extras == {"3di": "dva1", "structure": tmp_path / "pdb" / "a1.pdb.gz"}

    (tmp_path / "pdb" / "b2.pdb.gz").unlink()
    with pytest.raises(FoldbenchError, match="no 'structure' for 'b2'"):
        load(spec, "spec.toml")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("labels = l.csv", "not valid TOML.*line 1"),
        ('label = "l.csv"', "unknown key 'label'"),
        ("labels = 3", "Expected a path in quotes, got 3.*labels"),
        ('name = "x"', "neither"),
        ('labels = "gone.csv"', "can't read .*gone.csv"),
        ('labels = "l.csv"\n[extras]\nqueries = "q"', "Move it above"),
    ],
)
def test_bad_toml_specs(load, spec, message):
    with pytest.raises(FoldbenchError, match=message):
        load(spec, "spec.toml")


@pytest.mark.parametrize(
    ("name", "start", "repeated"),
    [("line.gz", b"", b"x"), ("long.fa.gz", b">a a.1.1.1\n", b"ACDEFGH\n"), ("spec.toml", b"", b"\n")],
)
def test_gigabytes_past_a_limit_are_refused_within_a_memory_cap(tmp_path, name, start, repeated):
    (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(repeated * ((8 << 20) // len(repeated))) * 500)
    capped = ["sh", "-c", 'ulimit -d 600000; exec "$@"', "-", sys.executable, "-m", "pytest_foldbench"]
    run = subprocess.run([*capped, "library", "info", tmp_path / name], capture_output=True, text=True)
    assert run.returncode == 2
    assert "over the limit" in run.stderr


def test_input_past_a_limit_is_refused(load, monkeypatch):
    with pytest.raises(FoldbenchError, match="line over the limit"):
        load(gzip.compress(b"x" * (40 << 20), 1))
    with pytest.raises(FoldbenchError, match="100,000 residues"):
        load(">x a.1.1.1\n" + ("A" * 60 + "\n") * 2000)
    monkeypatch.setattr(input_limits, "DOMAINS", 5)
    for text in (FASTA, format_table_text(ROWS)):
        with pytest.raises(FoldbenchError, match="limit of 5 domains"):
            load(text)
    monkeypatch.setattr(input_limits, "LIBRARY_FILE_BYTES", 1000)
    with pytest.raises(FoldbenchError, match="decompressed"):
        load(gzip.compress(b"\n" * 2000))
