"""The charts that compare methods. Each takes one line for each method, all on one library under one protocol."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, validate_name
from ..core.labels import LEVELS
from ..core.messages import escape_controls, format_names
from ..core.metrics import BUILT_IN_METRICS, CHANCE_METRIC
from ..core.number_format import get_metric_label
from ..core.result import Result
from .estimates import Estimate, Estimator
from .groups import Groups
from .vega import (
    EVERY_POINT,
    LAST_POINT,
    SINGLE_POINT,
    Chart,
    Line,
    LineStyle,
    Panel,
    Points,
    create_linear_axis,
    create_log_axis,
)

# A curve over queries is downsampled to about this many points. The remaining points are exact.
_MAX_POINTS = 400
_GUIDE_STYLE = LineStyle("#a6a6a6", weight=0.55)
_WHISKER_HELP = "Whiskers are 95% intervals."


class NoChartDataError(FoldbenchError):
    """No method has the data that the chart needs."""


def build_chart(
    kind: str, lines: Sequence[Line], metric: str | None, estimator: Estimator, groups: Mapping[str, Groups] | None
) -> Chart:
    """Build a chart of any kind but `history`, which takes several results for each line."""
    if kind == "groups" and groups:
        return build_group_chart(lines, metric, estimator, groups)
    if kind == "speed":
        return _build_speed_chart(lines, metric, estimator)
    return CURVE_BUILDERS[kind](lines)


def validate_chart_options(kind: str, metric: str | None, by: object, weight_by: str | None) -> None:
    """Raise if `kind` is unknown, or if an option is missing or would be ignored."""
    validate_name("kind of figure", kind, CHART_KINDS)
    if kind in CURVE_BUILDERS and (metric or weight_by):
        raise FoldbenchError(
            f"the figure {kind} has no metric to choose or weight. Only speed, history and groups have"
        )
    if kind == "groups" and by is None:
        raise FoldbenchError("the figure groups needs --by (`by` in Python), such as --by length")
    if kind != "groups" and by is not None:
        raise FoldbenchError(f"the figure {kind} has no groups. Leave out --by, or draw the figure groups")


def build_history_chart(
    steps: Sequence[str],
    lines: Sequence[Line],
    histories: Sequence[Sequence[Result | None]],
    metric: str | None,
    estimator: Estimator,
) -> Chart:
    """`histories[i][j]` is the result of `lines[i]` at `steps[j]`, or None."""
    series = [
        {index: estimator.summarize_queries(result) for index, result in enumerate(history) if result}
        for history in histories
    ]
    name = _resolve_metric(
        [(steps[i], result) for results in series for i, result in results.items()], metric, estimator
    )

    def estimate_step(previous: Result, result: Result) -> Estimate:
        change = estimator.compute_difference(previous, result, name)
        assert change
        interval = change.interval and (change.before + change.interval[0], change.before + change.interval[1])
        return Estimate(change.now, interval)

    estimates = []
    for results in series:
        ordered = list(results.values())
        pairs = pairwise([*ordered[:1], *ordered])
        estimates.append({index: estimate_step(*pair) for index, pair in zip(results, pairs, strict=True)})
    help_text = "A whisker is the 95% interval of the paired change from the previous step."
    panel = _build_category_panel(steps, estimates, name, "linear")
    return Chart("History", help_text, list(lines), [panel], ticks=steps)


def build_group_chart(
    lines: Sequence[Line], metric: str | None, estimator: Estimator, groups: Mapping[str, Groups]
) -> Chart:
    """Show each line's metric in each of `groups[line.name]`."""
    names = list(dict.fromkeys(name for line_groups in groups.values() for name in line_groups))
    subsets = [
        {names.index(name): estimator.summarize_queries(line.result, mask) for name, mask in groups[line.name].items()}
        for line in lines
        if line.result
    ]
    named = [(line.name, subset) for line, results in zip(lines, subsets, strict=True) for subset in results.values()]
    metric = _resolve_metric(named, metric, estimator)
    estimates = [{index: estimator.estimate_metric(r, metric) for index, r in results.items()} for results in subsets]
    panel = _build_category_panel(names, estimates, metric, None)
    return Chart("Groups of queries", _WHISKER_HELP, list(lines), [panel], ticks=names)


def _build_rank_chart(lines: Sequence[Line]) -> Chart:
    """The cumulative distribution of the queries' adjusted ranks, beside that of chance."""
    results, notes = _filter_by_query_field(lines, "adjusted_rank")
    first = next(iter(results.values()))

    def build_panel(level: str | None) -> Panel:
        ranks = {
            index: np.concatenate([_compute_ranks(run, level)[0] for run in result.runs])
            for index, result in results.items()
        }
        ranks[len(lines)] = _compute_ranks(first, level)[1]
        points = {index: _create_points(*_compute_ecdf(values)) for index, values in ranks.items()}
        x_axis = create_log_axis("adjusted rank", 1, max(2, *(float(values.max()) for values in ranks.values())))
        return Panel(x_axis, create_linear_axis("share of queries", (0, 1)), points, "step-after", title=level or "")

    help_text = "The share of queries at or under each rank. Further up and left is better."
    panels = list(map(build_panel, _get_panel_levels(first)))
    return Chart("Adjusted ranks", help_text, [*lines, Line("chance", _GUIDE_STYLE)], panels, notes)


def _build_sensitivity_chart(lines: Sequence[Line]) -> Chart:
    """Each query's sensitivity, in descending order."""
    results, notes = _filter_by_query_field(lines, "sensitivity")
    first = next(iter(results.values()))

    def build_panel(level: str | None) -> Panel:
        metric, points = BUILT_IN_METRICS[f"sensitivity_{level}" if level else "sensitivity"], {}
        for index, result in results.items():
            values: list[Any] = [metric.compute_values(run.columns) for run in result.runs]
            negated_values, fractions = _compute_ecdf(-np.concatenate(values))
            points[index] = _create_points(fractions, -negated_values)
        x_axis, y_axis = create_linear_axis("share of queries", (0, 1)), create_linear_axis("sensitivity", (0, 1))
        return Panel(x_axis, y_axis, points, "step-before", title=level or "")

    help_text = "Queries are sorted from best to worst. Further up and right is better."
    panels = list(map(build_panel, _get_panel_levels(first)))
    return Chart("Sensitivity up to the first wrong hit", help_text, list(lines), panels, notes)


def _build_coverage_chart(lines: Sequence[Line]) -> Chart:
    """The fraction of relatives found, against the wrong pairs per query."""
    results, notes = _filter_by_pooled_curve(lines)
    points = {}
    for index, result in results.items():
        errors, recall = result.curve["wrong_per_query"], result.curve["found"]
        # Of the points without errors, keep only the last. The logarithmic axis clamps it to the left edge.
        start = max(0, np.count_nonzero(errors == 0) - 1)
        points[index] = _create_points(errors[start:], recall[start:])
    errors = np.concatenate([line_points["x"] for line_points in points.values()])
    min_errors = errors[errors > 0].min(initial=1 / results[min(results)].metrics["queries"])
    x_axis = create_log_axis(
        "wrong pairs per query", float(min_errors) / 2, _round_to_decade(max(1, errors.max()), math.ceil)
    )
    panel = Panel(x_axis, create_linear_axis("share of relatives found"), points, "step-after", LAST_POINT)
    help_text = "All queries' pairs in one ranking. Further up and left is better."
    return Chart("Coverage against errors", help_text, list(lines), [panel], notes)


def _build_precision_recall_chart(lines: Sequence[Line]) -> Chart:
    results, notes = _filter_by_pooled_curve(lines)
    points = {}
    for index, result in results.items():
        # The first precision extends to a recall of 0, as in average precision.
        recall, precision = result.curve["found"], result.curve["precision"]
        points[index] = _create_points(np.append(0, recall), np.append(precision[0], precision))
    panel = Panel(
        create_linear_axis("recall"), create_linear_axis("precision", (0, 1)), points, "step-before", LAST_POINT
    )
    help_text = "From the same ranking of all pairs. Further up and right is better."
    return Chart("Precision and recall", help_text, list(lines), [panel], notes)


def _build_evalue_chart(lines: Sequence[Line]) -> Chart:
    """The wrong pairs per query against the reported E-value, beside the diagonal of calibrated ones."""
    results, notes = _filter_results(
        lines,
        lambda result: np.any(result.evalue_curve.get("wrong_per_query", 0)),
        "wrong pair with an E-value",
        "They come from a table's column or from evalues=True. Baselines and reports of format 1 don't keep them",
    )
    points = {}
    for index, result in results.items():
        evalues, errors = result.evalue_curve["evalue"], result.evalue_curve["wrong_per_query"]
        # After its last increase, the curve would only show the program's reporting cutoff.
        mask = (errors > 0) & (np.arange(len(errors)) <= errors.argmax())
        points[index] = _create_points(evalues[mask], errors[mask])
    evalues, errors = (np.concatenate([line_points[axis] for line_points in points.values()]) for axis in "xy")
    low = _round_to_decade(min(0.1, errors.min()), math.floor)
    high = _round_to_decade(max(1, evalues.max(), errors.max()), math.ceil)
    points[len(lines)] = _create_points(np.array([low, high]), np.array([low, high]))
    x_axis = create_log_axis("reported E-value", min(low, _round_to_decade(evalues.min(), math.floor)), high)
    panel = Panel(x_axis, create_log_axis("wrong pairs per query", low, high), points, "linear", SINGLE_POINT)
    help_text = "Calibrated E-values follow the diagonal. Above it, they understate the errors."
    return Chart("E-values against errors", help_text, [*lines, Line("calibrated", _GUIDE_STYLE)], [panel], notes)


def _build_speed_chart(lines: Sequence[Line], metric: str | None, estimator: Estimator) -> Chart:
    """The methods `name[a]`, `name[b]`, ... form one line, with each point labeled by its parameters."""
    lines = [line._replace(result=line.result and estimator.summarize_queries(line.result)) for line in lines]
    hint = "Use a report of `pytest --foldbench` or `foldbench score --seconds`, or set a result's cpu_seconds"
    results, notes = _filter_results(lines, lambda result: result.cpu_seconds, "CPU time", hint)
    metric = _resolve_metric([(lines[index].name, result) for index, result in results.items()], metric, estimator)
    # For each method, its points as (CPU time, parameters, line index).
    sweeps: dict[str, list[tuple[float, str, int]]] = {}
    for index, result in results.items():
        match = re.fullmatch(r"(.+?)\[(.*)\](.*)", lines[index].name)
        name, parameters = (match[1] + match[3], match[2]) if match else (lines[index].name, "")
        sweeps.setdefault(name, []).append((result.get_value("cpu_seconds"), escape_controls(parameters), index))
    points = {}
    for name, sweep in sweeps.items():
        line_index = sweep[0][2]
        lines[line_index] = lines[line_index]._replace(name=name)
        times, labels, indices = zip(*sorted(sweep), strict=True)
        estimates = [estimator.estimate_metric(results[index], metric) for index in indices]
        points[line_index] = _create_whisker_points(times, estimates) | {"label": np.array(labels)}
    all_times = [result.get_value("cpu_seconds") for result in results.values()]
    low, high = _round_to_decade(min(all_times) / 1.1, math.floor), _round_to_decade(max(all_times) * 1.1, math.ceil)
    panel = Panel(
        create_log_axis("CPU time (s)", low, high),
        create_linear_axis(get_metric_label(metric)),
        points,
        "linear",
        EVERY_POINT,
    )
    return Chart("Quality against time", _WHISKER_HELP, lines, [panel], notes)


# The charts that take no argument but the lines.
CURVE_BUILDERS: dict[str, Callable[[Sequence[Line]], Chart]] = {
    "ranks": _build_rank_chart,
    "sensitivity": _build_sensitivity_chart,
    "coverage": _build_coverage_chart,
    "precision-recall": _build_precision_recall_chart,
    "evalues": _build_evalue_chart,
}
CHART_KINDS = (*CURVE_BUILDERS, "speed", "history", "groups")


def _resolve_metric(named_results: Sequence[tuple[str, Result]], metric: str | None, estimator: Estimator) -> str:
    """Return `metric`, by default sensitivity. Raise if any result lacks it."""
    metric = estimator.resolve_metric((result for _, result in named_results), metric or "sensitivity")
    if missing := dict.fromkeys(name for name, result in named_results if result.get_value(metric) is None):
        raise FoldbenchError(
            f"there is no {metric} for {format_names(missing)}. Leave that out, or choose another metric"
        )
    return metric


def _filter_results(
    lines: Sequence[Line], has_data: Callable[[Result], Any], data_name: str, hint: str
) -> tuple[dict[int, Result], list[str]]:
    """Return the results that satisfy `has_data`, by line index, and a note on the others. Raise if none does."""
    results = {index: line.result for index, line in enumerate(lines) if line.result and has_data(line.result)}
    omitted = format_names((line.name for index, line in enumerate(lines) if index not in results), 8)
    if not results:
        raise NoChartDataError(f"there is no {data_name} for {omitted}. {hint}")
    return results, [f"Left out, with no {data_name}: {omitted}."] if omitted else []


def _filter_by_query_field(lines: Sequence[Line], name: str) -> tuple[dict[int, Result], list[str]]:
    """Published references have only some of the per-query fields."""
    return _filter_results(lines, lambda result: name in result.columns, f"{name} per query", "Draw another figure")


def _filter_by_pooled_curve(lines: Sequence[Line]) -> tuple[dict[int, Result], list[str]]:
    """Return `_filter_results` for the results that have a pooled curve."""
    hint = "Baselines and reports of format 1 keep none: measure again, and write a JSON report"
    results, notes = _filter_results(lines, lambda result: len(result.curve.get("found", ())), "pooled curve", hint)
    if repeated := [lines[index].name for index, result in results.items() if result.repeats]:
        notes.append(f"Of the repeats of {format_names(repeated)}, this is the run with the median adjusted rank.")
    return results, notes


def _get_panel_levels(result: Result) -> Sequence[str | None]:
    return LEVELS if "sensitivity_family" in result.metrics else [None]


def _compute_ranks(result: Result, level: str | None) -> tuple[Array, Any]:
    """Return the adjusted ranks and their chance levels, each (queries,). `level` restricts the relatives."""
    columns = result.columns
    if level is None:
        return columns["adjusted_rank"], CHANCE_METRIC.compute_values(columns)
    relatives = columns[f"relatives_at_{level}"]
    ranks = 1 + 2 * columns[f"outranked_at_{level}"] / (relatives * (relatives + 1))
    return ranks, 1 + columns["wrong_targets"] / (relatives + 1)


def _compute_ecdf(values: Array) -> tuple[Array, Array]:
    """Return the empirical distribution function as ascending values and cumulative fractions, starting at 0.

    It is downsampled to about `_MAX_POINTS` points.
    """
    distinct_values, counts = np.unique(values, return_counts=True)
    fractions = np.cumsum(counts) / len(values)
    if len(distinct_values) > _MAX_POINTS:
        # Keep both ends of each step that crosses a quantile, which bounds the error by 1 / _MAX_POINTS.
        crossings = fractions.searchsorted(np.linspace(0, 1, _MAX_POINTS + 1))
        is_large_step = counts[crossings] > len(values) / _MAX_POINTS
        indices = np.unique(np.concatenate([crossings, np.maximum(0, crossings[is_large_step] - 1)]))
        distinct_values, fractions = distinct_values[indices], fractions[indices]
    return np.append(distinct_values[0], distinct_values), np.append(0, fractions)


def _create_points(x: Array, y: Array) -> Points:
    return {"x": x, "y": y}


def _create_whisker_points(positions: Sequence[float], estimates: Iterable[Estimate]) -> Points:
    """Return a point at each of `positions`, with its estimate's interval as `low` and `high`."""
    rows = [
        (x, value, *(interval or (value, value))) for x, (value, interval) in zip(positions, estimates, strict=True)
    ]
    return dict(zip(("x", "y", "low", "high"), np.array(rows, float).T, strict=True))


def _build_category_panel(
    labels: Sequence[str], estimates: Sequence[Mapping[int, Estimate]], metric: str, interpolation: str | None
) -> Panel:
    """`estimates` maps, for each line, an index in `labels` to its estimate. The chart must have `ticks=labels`."""
    points = {}
    for index, line_estimates in enumerate(estimates):
        # Offset the lines horizontally, so that their whiskers don't overlap.
        offset = (0.3 if interpolation else 0.6) * (index - (len(estimates) - 1) / 2) / len(estimates)
        points[index] = _create_whisker_points([x + offset for x in line_estimates], line_estimates.values())
    rotation = {"labelAngle": -40} if len(labels) * max(map(len, labels)) > 40 else {}
    axis = {"values": list(range(len(labels))), "labelExpr": "ticks[datum.value]", "grid": False, **rotation}
    x_axis = create_linear_axis("", (-0.4, len(labels) - 0.6), nice=False) | {"axis": axis, "title": None}
    return Panel(
        x_axis,
        create_linear_axis(get_metric_label(metric), zero=False),
        points,
        interpolation,
        EVERY_POINT,
    )


def _round_to_decade(value: float, rounding: Callable[[float], int]) -> float:
    return float(f"1e{rounding(math.log10(value))}")
