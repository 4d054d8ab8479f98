"""The built-in formats of hit tables.

To add one, append a `TableFormat` or a `ReportFormat` to `FORMATS`. For a layout to be detected without a header or
`format`, also add it to the `layouts` of the format "table".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from .layouts import (
    BLAST,
    DOMTBLOUT,
    FOLDSEEK_SERVER,
    FOLDSEEK_TM,
    LAST,
    OLD_RESEEK,
    RESEEK,
    TBLOUT,
    TREC,
    USALIGN,
    Layout,
    is_hmmer_table,
)
from .schema import Format


@dataclass(frozen=True, kw_only=True)
class BuiltInFormat(Format):
    """The base of the formats that are declared, in place of having a `read` function."""

    # A comment at the top of a file that matches this pattern identifies the format.
    comment_pattern: str | None = None


@dataclass(frozen=True, kw_only=True)
class TableFormat(BuiltInFormat):
    """Delimited text with a hit on each row."""

    # For a table without a header, the first layout that the rows match applies,
    layouts: Sequence[Layout] = ()
    # or else this one, unless the rows contradict it.
    default_layout: Layout | None = None
    # The name of the column to rank by, where the general rule would find several.
    default_score: str | None = None
    # True if runs of spaces separate the columns and free text follows them.
    has_description: bool = False


@dataclass(frozen=True, kw_only=True)
class ReportFormat(BuiltInFormat):
    """Text with a section for each query, which contains a list of hits."""

    # A line with this prefix starts a section.
    section_prefix: bytes
    # Matches at the start of a section. Group 1 is the query.
    query_pattern: re.Pattern[bytes]
    # The rows lie between these two. Each starts with the newline before its line.
    list_start: re.Pattern[bytes]
    list_end: re.Pattern[bytes]
    # For polars, with a named group for each column. `\d`, `\s` and `\S` would triple its time.
    row_pattern: str
    # The group to rank by, unless `score` selects one of `scores`.
    default_score: str = "score"
    # The character offset at which `row_pattern` sees an inserted tab, if fixed-width fields can touch there.
    tab_offset: int | None = None
    # Finds (rank, target) after the list, for the targets that the list may have truncated.
    long_name_pattern: re.Pattern[bytes] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(re.findall(r"\(\?<(\w+)>", self.row_pattern))


_BLAST_VARIANTS = (FOLDSEEK_TM, FOLDSEEK_SERVER)


FORMATS = (
    TableFormat("table", layouts=(TREC, LAST, RESEEK, *_BLAST_VARIANTS, BLAST)),
    *(
        TableFormat(name, layouts=_BLAST_VARIANTS, default_layout=BLAST)
        for name in ("blast", "psiblast", "mmseqs", "diamond", "fasta36", "foldseek")
    ),
    TableFormat("foldseek-tm", default_layout=FOLDSEEK_TM),
    TableFormat("reseek", layouts=OLD_RESEEK, default_layout=RESEEK),
    TableFormat("last", default_layout=LAST),
    TableFormat("trec", default_layout=TREC),
    TableFormat(
        "usalign",
        default_layout=USALIGN,
        default_score="tm1",
        comment_pattern="#PDBchain1",
        recognise=lambda lines: "PDBchain1" in lines[0],
    ),
    *(
        TableFormat(name, default_layout=layout, recognise=partial(is_hmmer_table, layout.names), has_description=True)
        for name, layout in [("domtblout", DOMTBLOUT), ("tblout", TBLOUT)]
    ),
    ReportFormat(
        "hhr",
        endings=[".hhr"],
        recognise=lambda lines: (
            lines[0].startswith("Query ") and any(line.startswith("Match_columns") for line in lines[:3])
        ),
        section_prefix=b"Query ",
        query_pattern=re.compile(rb"Query +(\S+)"),
        list_start=re.compile(rb"\n No Hit.*"),
        list_end=re.compile(rb"\n *\n"),
        row_pattern=r"^ *(?<rank>[0-9]+) (?<target>[^ \t]+)(?: [^\t]*)?\t *(?<prob>[0-9.]+) +(?<evalue>[^ ]+) +"
        r"(?<pvalue>[^ ]+) +(?<score>[^ ]+) [^(]*\([0-9]+\) *$",
        default_score="rank",  # no printed column is the sort key
        lower_is_better=False,
        scores={"prob": False, "evalue": True, "pvalue": True, "score": False},
        tab_offset=34,
        long_name_pattern=re.compile(rb"\nNo (\d+)\s*\n>(\S{27,})"),
    ),
    ReportFormat(
        "dali",
        comment_pattern=r"#\s*No:\s+Chain\s+Z",
        section_prefix=b"# Query:",
        query_pattern=re.compile(rb"# Query:(.*)"),
        list_start=re.compile(rb"\n# *No: +Chain +Z.*"),
        list_end=re.compile(rb"\n#"),
        row_pattern=r"^ *[0-9]+: +(?<target>[^ ]+) +(?<score>-?[0-9.]+) +[0-9.]+ +[0-9]+ +[0-9]+ +[0-9]",
        lower_is_better=False,
    ),
    ReportFormat(
        "progres",
        comment_pattern=r"#\s*HIT_N\s+DOMAIN",
        section_prefix=b"# QUERY:",
        query_pattern=re.compile(rb"# QUERY:(.*)"),
        list_start=re.compile(rb"\n# *HIT_N +DOMAIN.*"),
        list_end=re.compile(rb"\n#"),
        row_pattern=r"^ *[0-9]+ +(?<target>[^ ]+) +[0-9]+ +(?<score>-?[0-9]\.[0-9]{4,})(?: |$)",
        lower_is_better=False,
    ),
    ReportFormat(
        "gtalign",
        recognise=lambda lines: lines[0].lower().startswith("gtalign "),
        section_prefix=b" Query (",
        query_pattern=re.compile(rb" Query \(.*\n(.+?)(?: Chn:.*)?\n"),
        list_start=re.compile(rb"\n +No\.\|.*\n?(?=\n)"),
        list_end=re.compile(rb"\n *\n"),
        row_pattern=r"^ *(?<rank>[0-9]+) +(?<target>.+?)(?: Chn:.*?)? +(?<ttmscore>[0-9.]+) +(?<qtmscore>[0-9.]+) +"
        r"(?<rmsd>[0-9.]+) +[0-9]+ +[0-9]+-[0-9]+ +[0-9]+-[0-9]+ +[0-9]+ *$",
        default_score="qtmscore",
        lower_is_better=False,
        scores={"qtmscore": False, "ttmscore": False, "rmsd": True},
        long_name_pattern=re.compile(rb"\n(\d+)\. *\n>(.{20,}?)(?: Chn:.*)?(?=\n)"),
    ),
)
