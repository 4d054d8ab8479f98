"""The columns that known programs write, and the evidence that a table without a header has them."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ...core.arrays import Array
from ..delimited import Row, is_number, parse_number
from .schema import TM_HINT

# A hit is clearly better than another if its E-value is lower by this many powers of two.
_CLEAR_LEAD_WITHIN_QUERY, _CLEAR_LEAD_BETWEEN_QUERIES = 3, 20
# The numbers of row pairs that count as weak and as strong evidence.
_WEAK_EVIDENCE, _STRONG_EVIDENCE = 5, 10
# Programs print counts and coverages in this form, but never E-values or TM-scores.
_COUNT_OR_COVERAGE = re.compile(r"\d+|[01][.,]\d{3}")


class Layout(NamedTuple):
    """A program's columns. Both functions take a table's first rows."""

    names: tuple[str, ...]
    # The evidence that identifies the layout.
    matches: Callable[[Sequence[Row]], bool] = lambda rows: False
    # Where the user has stated the format: the evidence against it, as the end of an error message, or None.
    find_contradiction: Callable[[Sequence[Row]], str | None] = lambda rows: None


class _Leads(NamedTuple):
    """A hit's lead in bits over hits with a clearly higher E-value, with any higher one, and listed later."""

    over_clearly_worse: Array
    over_worse: Array
    over_later: Array
    # Bits per halving of the E-value: 1 by definition, and about 2.6 for raw BLOSUM62 scores.
    slope: float


class EvalueEvidence:
    """Tests whether two columns are an E-value and a bit score, by comparing every pair of sampled rows."""

    def __init__(
        self, rows: Sequence[Row], *, query: int = 0, target: int = 1, evalue: int = 10, bits: int = 11
    ) -> None:
        rows = [row for row in rows if len(row) > max(query, target, evalue, bits) and row[target] != "*"]
        rows = [row for row in rows if np.isfinite(parse_number(row[evalue]) + parse_number(row[bits]))]
        self.evalues = np.array([parse_number(row[evalue]) for row in rows])
        self.bits = np.array([parse_number(row[bits]) for row in rows])
        self._evalues_are_counts = all(_COUNT_OR_COVERAGE.fullmatch(row[evalue]) for row in rows)
        self._exponent_letters = {letter for row in rows for letter in "eE" if letter in row[evalue]}
        self._significance = -np.log2(self.evalues.clip(1e-300))
        self._is_self_hit = np.array([row[query] == row[target] for row in rows], bool)

        self._queries = np.unique([row[query] for row in rows], return_inverse=True)[1]

    @cached_property
    def _leads(self) -> _Leads:
        """Computed on first use, since the values' ranges alone settle most tests."""
        # These have shape (rows, rows). A lead is the first row's advantage over the second.
        evalue_lead = self._significance[:, None] - self._significance
        bits_lead = self.bits[:, None] - self.bits
        is_same_query = self._queries[:, None] == self._queries
        has_no_self_hit = ~self._is_self_hit & ~self._is_self_hit[:, None]  # a self hit leads in nearly any column
        clear_lead = np.where(is_same_query, _CLEAR_LEAD_WITHIN_QUERY, _CLEAR_LEAD_BETWEEN_QUERIES)
        is_clear = (evalue_lead > clear_lead) & (self.evalues[:, None] > 0)
        slopes = bits_lead[is_clear] / evalue_lead[is_clear]
        return _Leads(
            over_clearly_worse=bits_lead[is_clear & has_no_self_hit],
            over_worse=bits_lead[is_same_query & has_no_self_hit & (evalue_lead > 0)],
            over_later=bits_lead[np.triu(is_same_query & has_no_self_hit)],
            slope=float(np.median(slopes)) if len(slopes) >= _WEAK_EVIDENCE else 1,
        )

    def are_evalue_and_bits(self, is_stated: bool = False) -> bool:
        """Return whether one column falls as the other rises. If `is_stated`, only contrary evidence counts."""
        if not len(self.bits):
            return True
        are_integers = (self.bits % 1 == 0).all()
        # Foldseek's bits follow its E-values only loosely, but it sorts a query's hits by them.
        may_be_foldseek = are_integers and "E" in self._exponent_letters and (self._leads.over_worse < 0).any()
        over_later = self._leads.over_later
        is_sorted_by_bits = (over_later >= 0).all() and (over_later > 0).sum() >= _STRONG_EVIDENCE
        are_raw_scores = are_integers and 1.9 < self._leads.slope < 3 and not (may_be_foldseek or is_stated)
        is_constant_per_query = len(self._leads.over_worse) > 5 * _STRONG_EVIDENCE and not self._leads.over_worse.any()
        if self.evalues.min() < 0 or self._is_second_an_evalue() or are_raw_scores or is_constant_per_query:
            return False
        if may_be_foldseek and is_sorted_by_bits and not self.can_be_tm_scores():
            return True

        # HH-suite's scores have some inversions. Integers could be residue counts, so they are allowed fewer.
        pair_count, inversion_count = (
            len(self._leads.over_clearly_worse),
            int((self._leads.over_clearly_worse <= 0).sum()),
        )
        max_inversion_fraction = 0.3 if is_stated else 0.05 if are_integers else 0.1
        if self.are_correlated() or inversion_count > 1 + pair_count * max_inversion_fraction:
            return False
        is_conclusive = pair_count >= _STRONG_EVIDENCE and not (inversion_count or self._evalues_are_counts)
        return is_stated or is_conclusive or self._has_plausible_values(inversion_count)

    def can_be_tm_scores(self) -> bool:
        """Return whether the ranges fit Foldseek's TM-align mode: a TM-score, then a fraction or a percentage."""
        if not len(self.bits) or self.evalues.max() > 1.01 or self.bits.max() > 101 or self._evalues_are_counts:
            return False
        return self.are_correlated() or not self._is_second_an_evalue()

    def are_tm_scores(self) -> bool:
        """Return whether the ranges fit TM-scores, and the table has self hits, all with the score 1."""
        self_scores = self.evalues[self._is_self_hit]
        return bool(len(self_scores) and self_scores.min() >= 0.99 and self.can_be_tm_scores())

    def are_correlated(self) -> bool:
        """Return whether the columns rise together within queries: in most of many row pairs, or in all of a few."""
        concordant, discordant = (self._leads.over_worse < 0).sum(), (self._leads.over_worse > 0).sum()
        return bool(
            concordant > max(_STRONG_EVIDENCE, 1.5 * discordant) if discordant else concordant >= _WEAK_EVIDENCE
        )

    def _has_plausible_values(self, inversion_count: int) -> bool:
        """Return whether some E-value is low and significant hits have many bits. This decides small samples."""
        if self.bits.max() <= 1:
            return False
        has_low_evalue = self.evalues.min() <= 10 or bool(self._exponent_letters)
        if len(self.bits) >= 2 * _STRONG_EVIDENCE or inversion_count:
            has_enough_bits = (self.bits > 0.65 * self._significance - 2)[self.evalues > 0].all()
            return bool(has_low_evalue and has_enough_bits and not self._evalues_are_counts)
        is_monotonic = len(self._leads.over_worse) >= _WEAK_EVIDENCE and (self._leads.over_worse > 0).all()
        are_counts = self._evalues_are_counts and np.ptp(self.evalues) and len(self.bits) >= _WEAK_EVIDENCE
        return bool(is_monotonic or (has_low_evalue and not are_counts))

    def _is_second_an_evalue(self) -> bool:
        """Return whether `bits` spans more powers of two than a score does."""
        exponents = np.log2(self.bits[self.bits > 0])
        max_span = max(1.5 * np.ptp(self._significance), 4)
        return bool(len(exponents) and (exponents.min() < -10 or np.ptp(exponents) > max_span))


def is_hmmer_table(names: tuple[str, ...], lines: Sequence[str]) -> bool:
    """Return whether the first line has the query's accession where `names` does, and numbers from the E-value on."""
    cells, evalue = lines[0].split(), names.index("evalue")
    accession = names.index("query") + 1
    if len(cells) < len(names) or "\t" in lines[0]:
        return False
    return not is_number(cells[accession]) and all(map(is_number, cells[evalue : len(names)]))


def has_alignment_columns(rows: Sequence[Row]) -> bool:
    """Return whether there are 12 columns or more, of which 3 to 10 are an identity and seven integers."""
    values = _parse_columns_3_to_10(rows)
    if not values or len(rows[0]) < 12:
        return False
    if not all(0 <= identity <= 100 and all(map(float.is_integer, rest)) for identity, *rest in values):
        return False
    # Mismatches and gaps fit within the alignment's length; coordinates in those columns mostly don't.
    return 2 * sum(mismatches + gaps <= length for _, length, mismatches, gaps, *_ in values) >= len(values)


def _parse_columns_3_to_10(rows: Sequence[Row]) -> list[list[float]]:
    """Return nothing unless most rows are numeric there. The parser reports the others later."""
    values = [list(map(parse_number, row[2:10])) for row in rows if all(map(is_number, row[2:12]))]
    return values if 2 * len(values) >= len(rows) else []


def _has_residue_counts_as_bits(rows: Sequence[Row]) -> bool:
    """Return whether column 12 counts identical or similar residues, which follow the E-value closely."""
    identity, length, bits = (np.array([parse_number(row[index]) for row in rows]) for index in (2, 3, 11))
    identical_count = length * np.where(identity <= 1, identity, identity / 100)
    # Only MMseqs2 and Foldseek, which print 1E-5, print a bit score under 100 as an integer.
    has_small_integers = any(row[11].isdigit() and len(row[11]) < 3 and "E" not in row[10] for row in rows)
    max_count = length if has_small_integers else identical_count + 1
    return len(set(length)) > 3 and bool(((bits % 1 == 0) & (identical_count - 1 <= bits) & (bits <= max_count)).all())


def _has_evalue_and_bits(rows: Sequence[Row], is_stated: bool = False) -> bool:
    return not _has_residue_counts_as_bits(rows) and EvalueEvidence(rows).are_evalue_and_bits(is_stated)


def _matches_foldseek_server(rows: Sequence[Row]) -> bool:
    """Return whether a probability precedes the E-value and the bit score."""
    if not all(len(row) > 12 and 0 <= parse_number(row[10]) <= 1 for row in rows) or not has_alignment_columns(rows):
        return False
    shifted = EvalueEvidence(rows, evalue=11, bits=12)
    return len(shifted.bits) > 0 and shifted.are_evalue_and_bits() and not EvalueEvidence(rows).are_evalue_and_bits()


def _matches_reseek(rows: Sequence[Row]) -> bool:
    """Return whether columns 3 to 10 are two ranges within their lengths, an identity and a p-value."""
    values = _parse_columns_3_to_10(rows) if len(rows[0]) == 10 else []
    return bool(values) and all(
        qlo <= qhi <= ql and tlo <= thi <= tl and (identity == 0 or 0.01 <= identity <= 100) and 0 <= pvalue <= 1
        for qlo, qhi, ql, tlo, thi, tl, identity, pvalue in values
    )


def _find_hmmer_contradiction(names: tuple[str, ...], other: tuple[str, ...], rows: Sequence[Row]) -> str | None:
    lines = [" ".join(rows[0])]
    is_other = is_hmmer_table(other, lines) and not is_hmmer_table(names, lines)
    return "is HMMER's other table, of tblout and domtblout. Leave `format` out" if is_other else None


def _find_blast_contradiction(rows: Sequence[Row]) -> str | None:
    if _has_evalue_and_bits(rows, is_stated=True):
        return None
    return f"is not in this format. {explain_blast_mismatch(rows)}Name its `columns` (--columns)"


def explain_blast_mismatch(rows: Sequence[Row]) -> str:
    """Return a hint for 12 columns that look like BLAST's, but don't end in an E-value and a bit score."""
    hints = ["Columns 11 and 12 show no E-value and bit score"]
    if EvalueEvidence(rows).can_be_tm_scores():
        hints.append(TM_HINT)
    if _has_evalue_and_bits(rows, is_stated=True):
        hints.append('if they are those, set format="blast" (--format blast)')
    return "; ".join(hints) + ". "


_ALIGNMENT = ("query", "target", "pident", "length", "mismatch", "gapopen", "qstart", "qend", "tstart", "tend")
_TBLOUT = ("target", "", "query", "", "evalue", "bits", *[""] * 12)
_DOMTBLOUT = ("target", "", "tlen", "query", "", "qlen", "evalue", "bits", *[""] * 14)

BLAST = Layout(
    (*_ALIGNMENT, "evalue", "bits"),
    matches=lambda rows: has_alignment_columns(rows) and _has_evalue_and_bits(rows),
    find_contradiction=_find_blast_contradiction,
)
FOLDSEEK_TM = Layout(
    (*_ALIGNMENT, "tmscore", "bits"),
    matches=lambda rows: EvalueEvidence(rows).are_tm_scores() and has_alignment_columns(rows),
)
FOLDSEEK_SERVER = Layout((*_ALIGNMENT, "prob", "evalue", "bits"), matches=_matches_foldseek_server)
RESEEK = Layout(("query", "target", "qlo", "qhi", "ql", "tlo", "thi", "tl", "pctid", "pvalue"), matches=_matches_reseek)
OLD_RESEEK = (
    Layout(("aq", "query", "target", "evalue"), matches=lambda rows: len(rows[0]) == 4),
    Layout(("aq", "query", "target", "evalue", "pvalue"), matches=lambda rows: len(rows[0]) == 5),
)
LAST = Layout(
    ("score", "target", "tstart", "talnlen", "tstrand", "tlen", "query", "qstart", "qalnlen", "qstrand", "qlen"),
    matches=lambda rows: all(len(row) > 11 and row[0].isdigit() and {row[4], row[9]} <= {"+", "-"} for row in rows),
)
TREC = Layout(
    ("query", "iteration", "target", "rank", "score", "run"),
    matches=lambda rows: all(len(row) == 6 and row[1] in ("Q0", "0", "q0") for row in rows),
)
USALIGN = Layout(("PDBchain1", "PDBchain2", "TM1", "TM2", "RMSD", "ID1", "ID2", "IDali", "L1", "L2", "Lali"))
TBLOUT = Layout(_TBLOUT, find_contradiction=partial(_find_hmmer_contradiction, _TBLOUT, _DOMTBLOUT))
DOMTBLOUT = Layout(_DOMTBLOUT, find_contradiction=partial(_find_hmmer_contradiction, _DOMTBLOUT, _TBLOUT))
