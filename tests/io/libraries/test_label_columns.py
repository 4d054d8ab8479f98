"""Label tables and id lists whose header or columns must be inferred or stated."""

import gzip

import pytest

from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.core import input_limits

from support import LABELS, format_table_text

FLAT = [("p1", "globin"), ("p2", "globin"), ("p3", "ig")]
# Folds are numbered within their class, and so on.
LEVELS = [("x", 0, 1, 1, 1), ("y", 0, 1, 1, 2), ("z", 0, 1, 2, 1), ("w", 1, 1, 1, 1)]


@pytest.fixture
def load(tmp_path):
    def load(content, name="set.txt", **options):
        (tmp_path / name).write_text(content)
        return Library.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize("top", ["My test set\n", "pdb topology\n", "SCOPe40 labels\n", "# by hand\n"])
def test_a_title_or_header_above_few_flat_labels_is_no_domain(load, top):
    assert load(top + format_table_text(FLAT, " ")).ids == ("p1", "p2", "p3")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (format_table_text([("what", "where"), *FLAT]), {"id_column": "what", "label_columns": "where"}),
        (format_table_text(((*row, "train") for row in FLAT), " "), {"label_columns": 2}),
        (format_table_text((7, label, "x", id) for id, label in FLAT), {"id_column": "4", "label_columns": [2]}),
    ],
)
def test_an_ambiguous_table_is_rejected_until_the_columns_are_named(load, text, options):
    with pytest.raises(FoldbenchError, match="--label-columns"):
        load(text)
    library = load(text, **options)
    assert list(zip(library.ids, library.labels, strict=True)) == FLAT


@pytest.mark.parametrize(("top", "id"), [("SCOPe40 test set\n", "P1234{}"), ("2024 benchmark set\n", "{}abc")])
def test_a_title_that_starts_somewhat_like_an_id_is_no_domain(load, top, id):
    assert len(load(top + format_table_text(((id.format(n), "globin") for n in range(3)), " "))) == 3


@pytest.mark.parametrize("top", ["set1 final\n", "id1 grp\n", "p10 TIM barrel\n"])
def test_a_first_line_that_starts_nearly_like_the_ids_is_refused(load, top):
    with pytest.raises(FoldbenchError, match="could be a header or a domain"):
        load(top + format_table_text(FLAT, " "))


def test_the_line_below_a_header_is_a_domain(load):
    assert load("id\tlabel\nd2bq9a1\tglobin\nstray\ttim\n").ids == ("d2bq9a1", "stray")
    with pytest.raises(FoldbenchError, match="'myoglobin alone' could be"):
        load(format_table_text([("pdb", "topology"), ("myoglobin", "alone"), *FLAT]))


def test_a_row_of_unicode_whitespace_has_no_id(load):
    with pytest.raises(FoldbenchError, match="line 3: the row has no id"):
        load('p1,alone\np2,ig\n"\x85",\np3,ig\n')


def test_a_domain_above_a_header_is_no_title(load):
    with pytest.raises(FoldbenchError, match="line 2 is a header"):
        load(format_table_text([FLAT[0], ("id", "label"), *FLAT[1:]]))


@pytest.mark.parametrize("word", ["length=4", "120"])
def test_an_attribute_in_a_fasta_header_is_no_label(load, word):
    with pytest.raises(FoldbenchError, match="--labels"):
        load(f">p1 {word}\nACDE\n")


def count_first_group_members(library):
    """For the family, the superfamily and the fold, how many domains share the first one's."""
    return [int((codes == codes[0]).sum()) for codes in library.group_codes]


def test_several_columns_are_levels(load):
    load(format_table_text([("id", "class", "fold", "sf", "family"), *LEVELS]), "l.tsv", label_columns="fold")
    spec = 'labels = "l.tsv"\nid_column = 1\nlabel_columns = ["class", "fold", 4, "family"]'
    assert count_first_group_members(load(spec, "s.toml")) == [1, 2, 3]


def test_levels_without_names_need_a_scheme(load):
    with pytest.raises(FoldbenchError, match="--scheme"):
        load(format_table_text(LEVELS), label_columns="2,3,4,5")
    assert load(format_table_text(LEVELS), label_columns="2,3,4,5", scheme="cath").folds[0] == "0.1.1"


@pytest.mark.parametrize("separator", "\t, ")
def test_scop2_labels_nest(load, separator):
    rows = [(n, f"TP=1,CL=1{c},CF=2{c}{f},SF=3{c}{s},FA=4{n}") for n, (_, c, f, s, _) in enumerate(LEVELS, 80)]
    assert count_first_group_members(load(format_table_text(rows, separator))) == [1, 2, 3]


@pytest.mark.parametrize(("column", "message"), [("size", "no column 'size'"), (9, "no column 9"), (0, "from 1")])
def test_an_unknown_column_is_an_error(load, column, message):
    with pytest.raises(FoldbenchError, match=message):
        load(format_table_text([("id", "label"), *FLAT]), label_columns=column)


@pytest.mark.parametrize("text", ["My test set\na2\nb1\n", "split,id\ntest,a2\ntest,b1\n"])
def test_listed_ids_are_found_by_their_content(load, tmp_path, text):
    load(format_table_text(LABELS.items()), "l.tsv")
    (tmp_path / "q.txt").write_text(text)
    assert [query.id for query in load('labels = "l.tsv"\nqueries = "q.txt"', "s.toml").queries] == ["a2", "b1"]


def test_a_list_of_ids_has_a_limit(load, tmp_path, monkeypatch):
    monkeypatch.setattr(input_limits, "DOMAINS", 1000)
    load(format_table_text(LABELS.items()), "l.tsv")
    (tmp_path / "q.gz").write_bytes(gzip.compress(b"a1\n" * 1001))
    with pytest.raises(FoldbenchError, match="limit of 1,000 ids"):
        load('labels = "l.tsv"\nqueries = "q.gz"', "s.toml")


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "cell",
    [
        '"checked\nby Ann, 2024, ok"',
        '"see\r\n\r\n# PDB,1abc\n"',
        '"\nsaid ""ok"",\n""twice"""',
        '"a\nb","c\nd,e"',
        '"never closed',
        '5" disk',
    ],
)
def test_a_quoted_cell_adds_and_removes_no_domain(load, separator, cell):
    text = f'id,label,notes,more\r\np1,globin,{cell}\r\np2,globin,\r\np3,ig,"ok"\r\n'
    library = load(text.replace(",", separator))
    assert list(zip(library.ids, library.labels, strict=True)) == FLAT


@pytest.mark.parametrize("text", ["#REF!", "#N/A"])
def test_a_row_that_starts_with_a_spreadsheet_error_is_not_a_comment(load, text):
    with pytest.raises(FoldbenchError, match=f"line 2.*{text}"):
        load(f"id,label\n{text},globin\np2,globin\np3,ig\n")


def test_rows_that_end_with_cr_may_have_lf_in_a_cell(load):
    library = load('id,label,notes\rp1,globin,"checked\nby Ann, 2024, ok"\rp2,globin,"a\nb"\rp3,ig,\r')
    assert list(zip(library.ids, library.labels, strict=True)) == FLAT


@pytest.mark.parametrize("separator", ["\t", " "])
@pytest.mark.parametrize("options", [{}, {"label_columns": "fold"}])
def test_ids_as_the_row_names_of_r(load, separator, options):
    text = format_table_text([('"kind"', '"fold"'), *((f'"{id}"', '"x"', f'"{fold}"') for id, fold in FLAT)], separator)
    library = load(text, **options)
    assert list(zip(library.ids, library.labels, strict=True)) == FLAT
    with pytest.raises(FoldbenchError, match="2 names in its header, and 3 cells in its rows"):
        load(text.replace('"', ""), **options)


def test_unquoted_comma_is_an_error_unless_the_label_is_evident(load):
    text = "id,description,label,note\np1,Kinase,{0},\np2,Kinase{1},{0},{2}\np3,Ig,{0},\n"
    with pytest.raises(FoldbenchError, match="line 3 has 5 cells, not 4"):
        load(text.format("globin", ", putative", "x"))
    assert load(text.format("a.1.1.1", "", "x, y")).labels == ("a.1.1.1",) * 3


@pytest.mark.parametrize(("header", "extra"), [("dom,label", ""), ("scop_id,fold", "train")])
def test_last_column_may_lack_a_name(load, header, extra):
    library = load(f"{header}\n{format_table_text(((*row, extra) for row in FLAT), ',')}")
    assert list(zip(library.ids, library.labels, strict=True)) == FLAT
