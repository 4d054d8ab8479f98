"""The declarations that reading a hit table rests on: formats, options, column names and the table schema."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import lru_cache
from typing import Any

from ..delimited import SPACES, normalize_column_name

# The value of `score` that ranks each query's hits by their row order.
ORDER = "order"
# The names that R, pandas and spreadsheets generate for unnamed columns.
GENERATED_NAME = re.compile(r"(?:v|x|column[ _]?|field)?\d*", re.IGNORECASE)
TM_HINT = 'if Foldseek wrote it with --alignment-type 1 or 3, set format="foldseek-tm" (--format foldseek-tm)'

# If several columns have one canonical name, the earliest synonym wins: it is the closest to the FASTA id.
_SYNONYMS = {
    "query": "query queryid queryname qseqid qid q qry qname qaccver qacc queryaccver queryacc queryseqid pdbchain1 "
    "id1 domain1",
    "target": "target targetid targetname sseqid subjectid subject sid tid t tname saccver sacc subjectaccver "
    "subjectacc subjectseqid hit hitid template pdbchain2 id2 domain2",
    "targets": "subjectids sallseqid",
    "bits": "bits bitscore bit",
    "evalue": "evalue eval e expect expectvalue",
    "pvalue": "pvalue pval",
}
_CANONICAL_NAMES = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
_SYNONYM_RANKS = {synonym: rank for rank, synonym in enumerate(_CANONICAL_NAMES)}


@lru_cache
def canonicalize_name(name: str) -> str:
    """Return the canonical spelling of a column name, such as `bits` for `Bit score`."""
    name = normalize_column_name(name)
    return _CANONICAL_NAMES.get(name, name)


@lru_cache
def find_column(names: tuple[str, ...], canonical_name: str) -> int | None:
    """Return the index of the column with this canonical name, or None."""
    indices = [index for index, name in enumerate(names) if canonicalize_name(name) == canonical_name]
    return min(indices, key=lambda index: _SYNONYM_RANKS.get(normalize_column_name(names[index]), 0), default=None)


@dataclass(frozen=True)
class Format:
    """A kind of hit table, for the hook `pytest_foldbench_formats`.

    Parameters
    ----------
    name : str
        The value of `format` that selects it.
    read : callable
        Takes a file's lines and yields `(query, target, score)`. It raises ValueError for a corrupt file.
    lower_is_better : bool, optional
        The direction of the scores. It is checked against the labels, unless the user states it too.
    endings : sequence of str, optional
        A file whose name has one of these suffixes has this format.
    recognise : callable, optional
        Takes a file's first lines, without comments and blank lines, and returns whether it has this format.
    scores : mapping of str to bool, optional
        If `read` takes the keyword `score`: its valid values, and for each whether lower is better.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> def read(lines):
    ...     for query, _, target, cost in map(str.split, lines):
    ...         yield query, target, float(cost)
    >>> arrows = foldbench.Format("arrows", read, lower_is_better=True, endings=[".arrows"])
    >>> list(arrows.read(["p -> q 0.25"]))
    [('p', 'q', 0.25)]
    """

    name: str
    read: Callable[..., Iterable[tuple[Any, ...]]] | None = None
    _: KW_ONLY
    lower_is_better: bool | None = None
    endings: Sequence[str] = ()
    recognise: Callable[[Sequence[str]], bool] | None = None
    scores: Mapping[str, bool] = field(default_factory=dict)


@dataclass(kw_only=True)
class ReadOptions:
    """The parameters of `hits` that override inference."""

    format: str | None = None
    score: int | str | None = None
    columns: Sequence[str] | None = None
    lower_is_better: bool | None = None
    evalues: bool = False
    assume_complete: bool = False


@dataclass(frozen=True, kw_only=True)
class TableSchema:
    """The result of inference, and the only input of parsing. Columns are indices into `names`."""

    # None for a data frame or tuples.
    format_name: str | None = None
    # "" for an unnamed column.
    names: tuple[str, ...] = ("query", "target", "score")
    # None if the file's name or a report's heading gives the query.
    query: int | None = 0
    target: int = 1
    # None if the row order is the score.
    score: int | None = 2
    # A column of E-values other than `score`.
    evalue: int | None = None
    # The target's score against the query, if a row stands for both directions.
    reverse_score: int | None = None
    # The score's name in reports and baselines.
    ranked_by: str = "score"
    # None if neither the user, the format nor the score's name gives the direction.
    lower_is_better: bool | None = None
    score_is_evalue: bool = False
    # True if scores are ranks within each query's list, and so not comparable between queries.
    is_rank_only: bool = False

    # The remaining fields apply to delimited text.
    separator: str = SPACES
    decimal_mark: str = "."
    is_quoted: bool = False
    # Skipped where it recurs in concatenated files.
    header: tuple[str, ...] = ()
    # True if free text follows the columns.
    has_description: bool = False
    # True if `names` is a known program's layout.
    is_from_program: bool = False
    # True for PSI-BLAST's output, of which only each query's last round is read.
    has_rounds: bool = False

    @property
    def number_columns(self) -> dict[str, int]:
        """The numeric columns to parse, by role."""
        columns = {"score": self.score, "evalue": self.evalue, "reverse_score": self.reverse_score}
        if self.has_rounds:
            columns |= {name: find_column(self.names, name) for name in ("qstart", "qend")}
        return {role: index for role, index in columns.items() if index is not None}

    @property
    def has_unnamed_ids(self) -> bool:
        """Whether only their order says which id column is the query."""
        if self.query is None:
            return False
        return all(GENERATED_NAME.fullmatch(self.names[index]) for index in (self.query, self.target))

    def format_columns(self, *, swap_ids: bool = False, evalue_name: str = "evalue") -> str:
        """Format the value of `columns` that states this schema, or a variant of it."""
        names = [normalize_column_name(name) or "-" for name in self.names]
        roles = ("target", "query") if swap_ids else ("query", "target")
        for index, role in zip((self.query, self.target), roles, strict=True):
            if index is not None and canonicalize_name(names[index]).removesuffix("s") != role:
                names[index] = role
        return ",".join(evalue_name if canonicalize_name(name) == "evalue" else name for name in names)
