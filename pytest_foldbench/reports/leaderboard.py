"""Tables of results with their intervals, for `foldbench table`, `Comparison.table` and notebooks."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..core.arrays import Array
from ..core.exceptions import make_unknown_name_error
from ..core.messages import format_names
from ..core.metrics import BUILT_IN_METRICS, HEADLINE_METRICS, METRICS, SEPQ_BITS_NOTE, Metric
from ..core.number_format import format_value, get_metric_label
from ..core.result import Result
from ..gate.diagnosis import check_evalue_calibration
from .estimates import Estimator, adjust_p_values
from .groups import Groups
from .table import Cell, Table

TABLE_RENDERERS: dict[str, Callable[[Table], str]] = {
    ".md": Table.to_markdown,
    ".csv": Table.to_csv,
    ".tex": Table.to_latex,
}
# Methods differ much in `reported` if the lowest value is under this fraction of the highest.
_MIN_REPORTED_RATIO = 0.8
# Notes that concern the run, which a caption omits. Reports without `result_notes` also mix in the gate's notes.
_RUN_NOTE = re.compile(r"baseline|cache|update|tolerance|OLD")
_P_VALUE_NOTE = "Each p is from a permutation test over folds, adjusted by Holm's method over the entire table."


class _Row(NamedTuple):
    method: str
    label: str
    group: str
    # The queries of the row, in `by_id` order. None for all.
    mask: Array | None


def build_leaderboard(
    results: Mapping[str, Result],
    estimator: Estimator,
    metrics: Sequence[str] = (),
    sort_by: str | None = None,
    against: str | None = None,
    groups: Mapping[str, Groups] | None = None,
) -> Table:
    """Return a table of comparable `results`, the best first.

    Each method has a row for all queries, one for its unseen queries if it has `trained_on`, and one for each of its
    `groups`. With `against`, each metric also gets a column of paired differences from that method.
    """
    if against is not None and against not in results:
        raise make_unknown_name_error("method", against, results)
    results = {method: estimator.summarize_queries(result) for method, result in results.items()}
    requested = [*(metrics or _get_default_metrics(results.values())), *([sort_by] if sort_by else [])]
    names = [estimator.resolve_metric(results.values(), name) for name in requested]
    extra_names, reported_note = _check_reported_fractions(results, names)
    sort_by = names[-1] if sort_by else choose_sort_metric(results.values(), [*extra_names, *names])
    compared_names = list(dict.fromkeys([*names, sort_by]))
    names = list(dict.fromkeys([*names, *extra_names]))

    rows = list(_generate_rows(results, _sort_methods(results, sort_by, estimator.definitions), groups))
    estimator = estimator.restrict_metrics(names)
    subsets_by_queries: dict[tuple[str, int], Result] = {}

    def get_subset(method: str, mask: Array | None) -> Result:
        """Memoize by the mask's identity, since `against` is paired with every row of a group."""
        if mask is None:
            return results[method]
        if (method, id(mask)) not in subsets_by_queries:
            subsets_by_queries[method, id(mask)] = estimator.summarize_queries(results[method], mask)
        return subsets_by_queries[method, id(mask)]

    subsets = [get_subset(row.method, row.mask) for row in rows]
    differences = {}
    if against is not None:
        pairs = [
            None if row.method == against else (get_subset(against, row.mask), subset)
            for row, subset in zip(rows, subsets, strict=True)
        ]
        differences = _build_difference_columns(pairs, compared_names, estimator)
    columns = _build_label_columns(rows, subsets, has_groups=bool(groups))
    metric_cells = []
    for name in names:
        cells = [_build_metric_cell(subset, name, estimator) for subset in subsets]
        metric_cells += cells
        columns.append((get_metric_label(name), cells))
        if any(cell.text for cell in differences.get(name, ())):
            columns.append((f"{get_metric_label(name)} diff.", differences[name]))
    origins = [results[row.method].facts.get("reference", "") for row in rows]
    if any(origins):
        columns.append(("source<", [Cell(origin and "reference", fields={"source": origin}) for origin in origins]))

    sentences = [
        *_describe_metrics(results.values(), names, estimator),
        any(cell.interval for cell in metric_cells) and "Ranges are 95% intervals, from a bootstrap over folds.",
        against and f"Differences are paired, from {against}. {_P_VALUE_NOTE}",
        f"Sorted by {get_metric_label(sort_by)}.",
        reported_note,
        any(origins) and f"References: {describe_references(results)}.",
        *(f"{method}: {caveat}." for method, result in results.items() for caveat in _list_caveats(result)),
        not all(cell.text for cell in metric_cells) and "An empty cell was not measured.",
    ]
    headers, cells_by_column = zip(*columns, strict=True)
    caption = " ".join(sentence for sentence in sentences if sentence)
    return Table("", list(headers), list(zip(*cells_by_column, strict=True)), caption)


def build_result_table(result: Result, estimator: Estimator) -> Table:
    """Return a row for each metric of one result, with its interval, its direction and the controls."""
    definitions = estimator.definitions
    unseen = select_unseen(result, result, definitions)
    chance = {"adjusted_rank": result.get_value("chance_adjusted_rank")}
    rows = []
    for name, value in result.metrics.items():
        interval = _build_metric_cell(result, name, estimator).interval if name != "queries" else ""
        direction = definitions[name].better if name in definitions else None
        others = (unseen.metrics if unseen else {}, result.control or {}, chance)
        other_cells = (format_value(name, values.get(name)) for values in others)
        rows.append([name, format_value(name, value), interval, direction or "", *other_cells])
    columns = ["metric<", "value", "95% interval", "better if<", "unseen", "length alone", "chance"]
    caption = " ".join(f"Note: {caveat}." for caveat in _list_caveats(result))
    return Table(f"{result.library}, {result.protocol}", columns, rows, caption).drop_empty_columns()


def get_sort_key(result: Result | None, name: str, metric: Metric | None) -> float:
    """Return a key that is lowest for the best value of the metric `name`, and infinite for a missing value."""
    value = result.get_value(name) if result else None
    if value is None:
        return math.inf
    return float(value if metric and metric.better == "lower" else -value)


def has_unequal_reporting(results: Iterable[Result]) -> bool:
    """Return whether the methods report such different fractions of the relatives that adjusted rank misleads."""
    fractions = [fraction for result in results if (fraction := result.get_value("reported")) is not None]
    return bool(fractions) and min(fractions) < _MIN_REPORTED_RATIO * max(fractions)


def select_unseen(result: Result, trained: Result, definitions: Mapping[str, Metric]) -> Result | None:
    """Restrict `result` to the queries that are unseen for `trained`. None unless some are seen and some are not."""
    mask = trained.unseen_subset
    return None if mask is None else result.select_queries(mask, definitions)


def describe_training_overlap(result: Result) -> str:
    """Say how many queries are unseen, or return "" for a method without `trained_on`."""
    if not result.overlap_masks:
        return ""
    unseen_count, query_count = result.unseen_mask.sum(), result.metrics["queries"]
    if unseen_count == query_count:
        return "all queries are unseen: the training set names none of their superfamilies"
    if unseen_count:
        return (
            f"{unseen_count:,} of {query_count:,} queries are unseen: the training set doesn't name their superfamilies"
        )
    return f"no query is unseen: the training set has the superfamilies of all {query_count:,}"


def describe_references(results: Mapping[str, Result]) -> str:
    """List the references among `results`, grouped by their origin."""
    names_by_origin: dict[str, list[str]] = {}
    for name, result in results.items():
        if origin := result.facts.get("reference"):
            names_by_origin.setdefault(origin, []).append(name)
    return "; ".join(f"{', '.join(names)} ({origin})" for origin, names in names_by_origin.items())


def _list_caveats(result: Result) -> list[str]:
    """Return what a reader must know to interpret the figures of `result`."""
    caveats = [note for note in result.notes if not _RUN_NOTE.search(note)]
    # A baseline stores no notes.
    if result.facts.get("ranked_by") == "bits" and "sepq_1" in result.metrics:
        caveats.append(SEPQ_BITS_NOTE)
    if result.repeats:
        caveats.append(f"the mean of {len(result.repeats)} repeats")
    return list(
        dict.fromkeys(filter(None, [describe_training_overlap(result), check_evalue_calibration(result), *caveats]))
    )


def _generate_rows(
    results: Mapping[str, Result], methods: Sequence[str], groups: Mapping[str, Groups] | None
) -> Iterator[_Row]:
    """Yield the rows over all queries, then those of each group, so that a group's methods are adjacent."""
    for method in methods:
        yield _Row(method, method, "all", None)
        if (mask := results[method].unseen_subset) is not None:
            yield _Row(method, f"{method} (unseen)", "all", mask)
    if groups:
        for name in dict.fromkeys(name for method_groups in groups.values() for name in method_groups):
            yield from (
                _Row(method, method, name, groups[method][name]) for method in methods if name in groups[method]
            )


def _build_label_columns(
    rows: Sequence[_Row], subsets: Sequence[Result], has_groups: bool
) -> list[tuple[str, list[Cell]]]:
    """Return the header and the cells of each column that identifies a row."""
    method_cells, group_cells, count_cells = [], [], []
    for row, subset in zip(rows, subsets, strict=True):
        query_count = subset.metrics["queries"]
        fields = {"method": row.label, "library": subset.library, "protocol": subset.protocol, "queries": query_count}
        method_cells.append(Cell(row.label, fields=fields))
        group_cells.append(Cell(row.group, fields={"group": row.group}))
        count_cells.append(Cell(str(query_count)))
    return [("method<", method_cells), *([("group<", group_cells), ("queries", count_cells)] if has_groups else [])]


def _build_metric_cell(result: Result, name: str, estimator: Estimator) -> Cell:
    """Return the value of the metric `name` with its interval, and for a count its percentage."""
    if result.get_value(name) is None:
        return Cell("", fields=dict.fromkeys([name, f"{name}_low", f"{name}_high"]))
    value, interval = estimator.estimate_metric(result, name)
    low, high = interval or (None, None)
    fields = {name: value, f"{name}_low": low, f"{name}_high": high}
    decimals = _count_decimals(name, value)
    text = f"{value:.{decimals}f}"
    if denominator := estimator.get_denominator(result, name):
        text += f" ({value / denominator:.1%})"
        fields[f"{name}_share"] = value / denominator
    return Cell(text, " to ".join(f"{bound:.{decimals}f}" for bound in interval or ()), fields)


def _build_difference_columns(
    pairs: Sequence[tuple[Result, Result] | None], names: Sequence[str], estimator: Estimator
) -> dict[str, list[Cell]]:
    """Return, for each metric, a cell for each (reference, result) in `pairs`. All p-values are adjusted together."""
    p_values = {
        (index, name): p_value
        for index, pair in enumerate(pairs)
        for name in names
        if pair and (p_value := estimator.compute_p_value(*pair, name)) is not None
    }
    adjusted_p_values = dict(zip(p_values, adjust_p_values(list(p_values.values())), strict=True))

    def build_cell(index: int, name: str) -> Cell:
        field_names = [f"{name}_difference{suffix}" for suffix in ("", "_low", "_high")] + [f"{name}_p"]
        pair, p_value = pairs[index], adjusted_p_values.get((index, name))
        if not (change := pair and estimator.compute_difference(*pair, name)):
            return Cell("", fields=dict.fromkeys(field_names))
        amount, decimals = change.now - change.before, _count_decimals(name, max(change.now, change.before, key=abs))
        details = [" to ".join(f"{bound:+z.{decimals}f}" for bound in change.interval or ()), _format_p_value(p_value)]
        fields = dict(zip(field_names, [amount, *(change.interval or (None, None)), p_value], strict=True))
        return Cell(f"{amount:+z.{decimals}f}", "; ".join(filter(None, details)), fields, change)

    return {name: [build_cell(index, name) for index in range(len(pairs))] for name in names}


def _format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _count_decimals(name: str, value: float) -> int:
    """Return the decimals of the usual format, or enough for two significant digits in a very small value."""
    if 0 < abs(value) < 0.001:
        return 1 - int(f"{value:e}".partition("e")[2])
    return len(format_value(name, value).partition(".")[2])


def _describe_metrics(results: Iterable[Result], names: Sequence[str], estimator: Estimator) -> Iterator[str]:
    """Yield the sentences that state the library, the weights, and how to read the metrics `names`."""
    # Prefer a result with the controls, which published references lack.
    result = max(results, key=lambda result: ("chance_adjusted_rank" in result.metrics, bool(result.control)))
    yield f"Library {result.library}, protocol {result.protocol}, {result.metrics['queries']:,} queries."
    if estimator.weight_by:
        yield f"Each {estimator.weight_by} has the same weight; counts are scaled to the number of queries."
    if "top_hits" in names:
        yield "T counts the queries whose top hit is a relative."
    if "adjusted_rank" in names:
        chance = format_value("adjusted_rank", result.get_value("chance_adjusted_rank"))
        control = result.control and format_value("adjusted_rank", result.control["adjusted_rank"])
        control_clause = f"length alone gives {control}, " if control else ""
        yield f"An adjusted rank of 1 is perfect, {control_clause}and chance is {chance}."
    directions = {name: estimator.definitions[name].better for name in names if name in estimator.definitions}
    for direction in ("lower", "higher"):
        if labels := [get_metric_label(name) for name in directions if directions[name] == direction]:
            yield f"{direction.capitalize()} is better: {', '.join(labels)}."


def _get_default_metrics(results: Iterable[Result]) -> list[str]:
    """Return the headline metrics and those specific to the protocol, as far as some result has them."""
    measured = {name for result in results for name in result.metrics}
    specific = [name for name, metric in BUILT_IN_METRICS.items() if not metric.applies_to_all_protocols]
    return [name for name in (*HEADLINE_METRICS, *specific) if name in measured]


def choose_sort_metric(results: Collection[Result], names: Sequence[str]) -> str:
    """Return the first of `names` that the most results have."""
    return max(names, key=lambda name: sum(result.get_value(name) is not None for result in results))


def _check_reported_fractions(results: Mapping[str, Result], names: Sequence[str]) -> tuple[list[str], str]:
    """Return the extra columns and the note that a table needs if its metrics favor methods that report more pairs."""
    biased_names = {metric.name for metric in METRICS if metric.rewards_long_lists}
    biased_name = next(filter(biased_names.__contains__, names), None)
    if biased_name is None:
        return [], ""
    reason = f"and {get_metric_label(biased_name)} rewards reporting every pair."
    if has_unequal_reporting(results.values()):
        return ["sensitivity", "reported"], f"The methods report very different shares of the relatives, {reason}"
    missing = [
        method
        for method, result in results.items()
        if biased_name in result.metrics and "reported" not in result.metrics
    ]
    if len(results) > 1 and missing:
        return ["sensitivity"], f"The share of relatives reported is not stored for {format_names(missing)}, {reason}"
    return [], ""


def _sort_methods(results: Mapping[str, Result], name: str, definitions: Mapping[str, Metric]) -> list[str]:
    """Sort from best to worst by the metric `name`, or in descending order if it has no direction."""
    metric = definitions.get(name)
    return sorted(results, key=lambda method: (get_sort_key(results[method], name, metric), method))
