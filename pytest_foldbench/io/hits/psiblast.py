"""PSI-BLAST's rounds. It writes the hits of every round, and only each query's last round is its result."""

import numpy as np
import polars as pl

from ...core.arrays import Array
from ...core.exceptions import FoldbenchError
from ..delimited import TableSample, parse_number
from .schema import TableSchema, find_column

CONVERGED = b"Search has CONVERGED!"
# In -outfmt 7, a comment with this prefix starts each round.
ROUND_PREFIX = b"# Iteration:"
_MAX_ROUND_COUNT = 100


def has_marker(data: bytes) -> bool:
    """Return whether `data` has a line that only PSI-BLAST writes."""
    return data.startswith(b"# PSIBLAST") or (b"!" in data and CONVERGED in data)


def assign_rounds(rows: pl.DataFrame) -> tuple[Array, Array]:
    """Return two arrays of shape (rows,): each row's round from 0, and the last round of its query.

    `rows` has the columns `query`, `target` and, where the table has them, `evalue`, `qstart` and `qend`. A round is
    sorted by E-value, with a target's alignments adjacent. The first row that violates this starts the next round.
    """
    indices = np.arange(len(rows))
    query_runs = rows["query"].rle_id().to_numpy().astype(np.intp)
    round_starts = np.flatnonzero(np.diff(query_runs, prepend=-1))
    previous = _find_previous_occurrences(rows["target"].hash().to_numpy())
    is_same_target = (previous == indices - 1) & (indices > 0)
    target_starts = np.maximum.accumulate(np.where(is_same_target, 0, indices))
    evalues, *coordinates = (
        rows[name].to_numpy() if name in rows.columns else np.zeros(len(rows)) for name in ("evalue", "qstart", "qend")
    )

    rounds, last_rounds = np.zeros(len(rows), np.intp), np.zeros(len(round_starts), np.intp)
    for _ in range(_MAX_ROUND_COUNT):
        starts = round_starts[query_runs]
        # The first alignment, within the round, of the preceding row's target.
        references = np.maximum(np.roll(target_starts, 1), starts)
        is_same_alignment = np.logical_and.reduce([column == column[starts] for column in coordinates])
        is_repeat = np.where(is_same_target, (references == starts) & is_same_alignment, previous >= starts)
        violations = np.flatnonzero((indices > starts) & (is_repeat | (evalues < evalues[references])))
        if not len(violations):
            return rounds, last_rounds[query_runs]
        runs, firsts = np.unique(query_runs[violations], return_index=True)
        round_starts[runs] = violations[firsts]
        last_rounds[runs] += 1
        rounds = np.where(indices >= round_starts[query_runs], last_rounds[query_runs], rounds)
    raise FoldbenchError(
        f"a query has over {_MAX_ROUND_COUNT} lists of hits sorted by E-value, so the rows aren't in PSI-BLAST's "
        "order. Give the table as PSI-BLAST wrote it"
    )


def validate_single_round(sample: TableSample, schema: TableSchema) -> None:
    """Raise if a table without a header looks like PSI-BLAST's rounds."""
    if schema.header or schema.has_description or schema.query is None or find_column(schema.names, "evalue") is None:
        return
    rows = [row for row in sample.rows if len(row) >= len(schema.names)]
    columns: dict[str, list[str] | list[float]] = {
        "query": [row[schema.query] for row in rows],
        "target": [row[schema.target] for row in rows],
    }
    for name in ("evalue", "bits", "qstart", "qend"):
        index = find_column(schema.names, name)
        columns[name] = [0.0 if index is None else parse_number(row[index]) for row in rows]
    if rows and _has_rounds(pl.DataFrame(columns)):
        raise FoldbenchError(
            "lists a query's hits more than once, as PSI-BLAST's rounds do. To take the last list, "
            'set format="psiblast" (--format psiblast); to take the best row of each pair, format="blast"'
        )


def _has_rounds(rows: pl.DataFrame) -> bool:
    """Return whether most queries' lists restart with their first target, under another score.

    `rows` is as for `assign_rounds`, with the column `bits` too. HH-suite also repeats a target, but with other
    coordinates and within one list that is sorted by `bits`.
    """
    try:
        rounds, _ = assign_rounds(rows)
    except FoldbenchError:
        return False

    def equals_first_row(*names: str) -> pl.Expr:
        return pl.all_horizontal(pl.col(name).eq_missing(pl.col(name).first()) for name in names)

    is_restart = pl.col("round").diff().fill_null(0) > 0
    is_unsorted = (pl.col("bits").diff() > 0).any()
    is_round = equals_first_row("target") & ~equals_first_row(*rows.columns)
    is_round &= is_unsorted | equals_first_row("qstart", "qend")
    has_restarts = is_restart.sum().is_between(1, pl.len() - 2) & (is_round | ~is_restart).all()
    queries = rows.with_columns(round=rounds).group_by(pl.col("query").rle_id().alias("run")).agg(result=has_restarts)
    return 2 * queries["result"].sum() >= len(queries) > 0


def _find_previous_occurrences(values: Array) -> Array:
    """Return for each value the index of its previous occurrence, or -1."""
    order = np.argsort(values, kind="stable")
    is_repeat = values[order[1:]] == values[order[:-1]]
    previous = np.full(len(values), -1)
    previous[order[1:][is_repeat]] = order[:-1][is_repeat]
    return previous
