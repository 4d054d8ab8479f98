"""The data for the page's scripts: chart specifications, and the columns of the fold grid and the query grid."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Array
from ...core.result import Result
from ...gate.changes import compute_mean_ranks
from ...gate.outcome import Outcome
from .. import charts
from ..estimates import Estimator
from ..groups import Groups
from ..vega import (
    GREY,
    SCREEN,
    Chart,
    Line,
    LineStyle,
    Spec,
    create_linear_axis,
    create_log_axis,
    create_top_level_spec,
)

# grid.js documents the keys.
Column = dict[str, Any]
# The statuses of a query's top hit. The last two are relative to the baseline.
_STATUSES = ("none", "wrong", "right", "lost", "gained")
_GOOD_COLOR, _BAD_COLOR = "#2f86d0", "#d5502b"
_Z_BIN_COUNT = 40
# The curves that need no pooled scores, so that a baseline has them too.
_PER_QUERY_CURVES = ("ranks", "sensitivity")


class Figure(NamedTuple):
    """One chart of the page. `name` identifies its kind, and `help` is its caption."""

    name: str
    title: str
    help: str
    # None if there is nothing to draw. `help` then says why.
    spec: Spec | None


class GridData:
    """The grids of one section, whose results all have the same queries.

    `common` has the columns that all methods share, and the strings that text columns refer to by index. `methods`
    has the other columns, for each result.
    """

    def __init__(self, measured: Sequence[tuple[Outcome, Result]]) -> None:
        self._string_indices = defaultdict[str | None, int](count().__next__)
        shared = self._build_shared_columns(measured[0][1]) if measured else {}
        self.methods = [self._build_method_columns(outcome, result) for outcome, result in measured]
        strings = [text and _replace_surrogates(text) for text in self._string_indices]
        self.common = {"strings": strings, "statuses": _STATUSES, **shared}

    def _build_text_column(self, name: str, values: Iterable[str | None], match: str) -> Column:
        values = values.tolist() if isinstance(values, np.ndarray) else values
        return {"name": name, "stringIndices": list(map(self._string_indices.__getitem__, values)), "match": match}

    def _build_shared_columns(self, result: Result) -> dict[str, list[Column]]:
        """Return the columns of the query grid and the fold grid that describe the library."""
        columns, folds = result.by_id, result.folds.tolist()
        fold_names = [result.fold_names.get(fold) for fold in folds]
        return {
            "queries": [
                self._build_text_column("query", columns["id"], "exact"),
                self._build_text_column("label", columns["label"], "levels"),
                self._build_text_column("fold", columns["fold"], "exact"),
                _build_number_column("length", columns["length"], 0),
                _build_number_column("relatives", columns["relatives"], 0),
                self._build_text_column("fold name", np.array(fold_names, object)[result.fold_indices], "substring"),
            ],
            "folds": [
                self._build_text_column("fold", folds, "levels"),
                _build_number_column("queries", np.bincount(result.fold_indices), 0),
                self._build_text_column("name", fold_names, "substring"),
            ],
        }

    def _build_method_columns(self, outcome: Outcome, result: Result) -> dict[str, Any]:
        """Return the columns of the query grid and the fold grid that hold one method's measures."""
        current, baseline = result.by_id, outcome.baseline.by_id if outcome.baseline else None
        is_correct, was_correct = current["top_correct"], (baseline or current)["top_correct"]
        conditions = [is_correct & ~was_correct, was_correct & ~is_correct, is_correct, current["top_hit"].astype(bool)]
        statuses = np.array(_STATUSES, object)[np.select(conditions, [4, 3, 2, 1])]
        ranks = [side["adjusted_rank"] for side in (current, baseline) if side]

        def sum_by_fold(values: Array) -> Array:
            return np.bincount(result.fold_indices, values)

        def average_by_fold(values: Array) -> Array:
            return sum_by_fold(values) / np.bincount(result.fold_indices)

        return {
            "directions": _compute_directions(result, outcome.baseline).tolist() if outcome.baseline else None,
            "queries": [
                *_build_rank_columns(*ranks),
                _build_number_column("sens.", current["sensitivity"], 3),
                self._build_text_column("is", statuses, "exact"),
                self._build_text_column("top hit", current["top_hit"], "hit"),
                _build_number_column("Z", current["top_z"], 2),
                self._build_text_column("best wrong target", current["top_wrong"], "hit"),
                self._build_text_column("its fold", current["top_wrong_fold"], "hit"),
            ],
            "folds": [
                *_build_rank_columns(*map(average_by_fold, ranks)),
                _build_number_column("T", sum_by_fold(is_correct), 0),
                *([_build_number_column("baseline T", sum_by_fold(was_correct), 0)] if baseline else []),
                _build_number_column("sens.", average_by_fold(current["sensitivity"]), 3),
            ],
        }


def _compute_directions(result: Result, baseline: Result) -> Array:
    """Return, for each query of `by_id`, 1 if it is worse, -1 if better, and otherwise 0, as in `changed_queries`."""
    return np.sign(compute_mean_ranks(result) - compute_mean_ranks(baseline)).astype(int)


def _replace_surrogates(text: str) -> str:
    """A name taken from a file name can contain bytes that are not UTF-8. They become "?", as in the whole page."""
    return text.encode(errors="replace").decode()


def _build_rank_columns(current: Array, baseline: Array | None = None) -> list[Column]:
    """Return the column of adjusted ranks and, with a `baseline`, its column and that of the change."""
    if baseline is None:
        return [_build_number_column("adj. rank", current, 2)]
    change, rounded = current - baseline, np.round(current - baseline, 2)
    # A change that would round to 0 keeps its digits, so that it sorts and plots as a change.
    values = np.where(rounded == 0, change, rounded).tolist()
    return [
        _build_number_column("adj. rank", current, 2),
        _build_number_column("baseline", baseline, 2),
        {"name": "change", "values": values, "digits": 2, "signed": True},
    ]


def _build_number_column(name: str, values: Array, digits: int) -> Column:
    """Round to the decimals that the page shows. With more, the page would round a second time."""
    is_integral = not digits and np.isfinite(values).all()
    rounded = values.astype(int) if is_integral else np.round(values, digits)
    return {"name": name, "values": rounded.tolist(), "digits": digits}


def _round_to_significant_digits(values: Array, digits: int) -> Array:
    scale = 10.0 ** np.clip(digits - 1 - np.floor(np.log10(np.where(values == 0, 1, np.abs(values)))), 0, 22)
    return np.round(values * scale) / scale


def build_curve_figures(lines: Sequence[Line], changed: Sequence[Outcome]) -> list[Figure]:
    """Return the curves of the methods and references in `lines`, with the baselines of the `changed` outcomes."""
    colors = {line.name: line.style.color for line in lines}
    figures: list[Figure] = []
    for name, build_chart in charts.CURVE_BUILDERS.items():
        is_per_query = name in _PER_QUERY_CURVES
        chart_lines = [line for line in lines if has_query_measures(line) or not is_per_query]
        owners = [_describe_owner(line.name) for line in chart_lines]
        if is_per_query:
            for outcome in changed:
                style = LineStyle(f"{colors[outcome.method]}55", weight=2.4)
                chart_lines.append(Line(f"{outcome.method}, baseline", style, outcome.baseline))
                owners.append(_describe_owner(outcome.method, is_baseline=True))
        with suppress(charts.NoChartDataError):
            figures += _split_chart(name, build_chart(chart_lines), owners)
    return figures


def build_group_figure(title: str, lines: Sequence[Line], estimator: Estimator, groups: Groups) -> Figure:
    chart = charts.build_group_chart(lines, "sensitivity", estimator, {line.name: groups for line in lines})
    chart.title = title
    [figure] = _split_chart("groups", chart, [_describe_owner(line.name) for line in lines])
    return figure


def has_query_measures(line: Line) -> bool:
    """Return False for a published reference, which has only some metrics."""
    return line.result is not None and "adjusted_rank" in line.result.columns


def _describe_owner(method: str, is_baseline: bool = False) -> Spec:
    return {"method": _replace_surrogates(method), "isBaseline": is_baseline}


def _split_chart(name: str, chart: Chart, owners: list[Spec]) -> Iterator[Figure]:
    """Yield a figure for each panel. `owners` tells the page the method of each line."""
    for panel in chart.panels:
        title, panel.title = chart.title + (panel.title and f": {panel.title}"), ""
        for points in panel.points.values():
            points |= {axis: _round_to_significant_digits(values, 5) for axis, values in points.items()}
        spec = chart.to_spec(SCREEN, [panel]) | {"usermeta": {"owners": owners}}
        yield Figure(name, title, " ".join([chart.caption, *chart.notes]), spec)


def build_method_figures(outcome: Outcome, result: Result) -> list[Figure]:
    return [_build_change_figure(outcome, result), _build_z_figure(result)]


def _build_change_figure(outcome: Outcome, result: Result) -> Figure:
    """The page fills the data set `changed` from the query grid, so that no point is stored twice."""
    title = "Adjusted rank, now against the baseline"
    if not outcome.baseline:
        return Figure("change", title, "This method has no baseline to compare with.", None)
    current, baseline = result.by_id["adjusted_rank"], outcome.baseline.by_id["adjusted_rank"]
    directions = _compute_directions(result, outcome.baseline)
    directions = directions[(directions != 0) | (current != baseline)]
    if not len(directions):
        return Figure("change", title, "No query moved.", None)
    low, high = float(min(current.min(), baseline.min())) / 1.6, float(max(current.max(), baseline.max())) * 1.6
    diagonal = {
        "data": {"values": [{"baseline": rank, "current": rank} for rank in (low, high)]},
        "mark": {"type": "line", "color": GREY, "strokeWidth": 1},
    }
    categories = [(-1, "better", _GOOD_COLOR), (1, "worse", _BAD_COLOR), (0, "neither", GREY)]
    colors = {
        value: (f"{label} ({np.count_nonzero(directions == value):,})", color)
        for value, label, color in categories
        if value or not directions.all()
    }
    points = {
        "name": "queries",
        "data": {"name": "changed"},
        "mark": {"type": "circle", "opacity": 0.65, "size": 45, "cursor": "pointer", "tooltip": {"expr": "datum.text"}},
        "encoding": {"color": _encode_category_color(colors)},
    }
    encoding = {
        "x": {"field": "baseline", **create_log_axis("baseline", low, high)},
        "y": {"field": "current", **create_log_axis("now", low, high)},
    }
    spec = create_top_level_spec(
        {"encoding": encoding, "layer": [diagonal, points]}, SCREEN, "Adjusted rank against the baseline"
    )
    return Figure("change", title, "A point for each query that moved, however little. Click one for its row.", spec)


def _build_z_figure(result: Result) -> Figure:
    """A histogram of the top hits' Z-scores, for right and for wrong top hits."""
    title, z_scores, is_correct = "Z-scores of top hits", result.columns["top_z"], result.columns["top_correct"]
    is_known = np.isfinite(z_scores)
    if not is_known.any():
        return Figure("z", title, "None: they need a score for every target.", None)
    edges = np.histogram_bin_edges(np.append(z_scores[is_known], result.z_threshold), _Z_BIN_COUNT)
    rows, colors = [], {}
    for category, (label, color, mask) in enumerate(
        [("right", _GOOD_COLOR, is_correct), ("wrong", _BAD_COLOR, ~is_correct)]
    ):
        counts = np.histogram(z_scores[is_known & mask], edges)[0]
        colors[category] = f"{label} ({counts.sum():,})", color
        bins = zip(edges.tolist(), edges[1:].tolist(), counts.tolist(), strict=False)
        rows += [{"category": category, "from": low, "to": high, "queries": size} for low, high, size in bins if size]
    x = {"field": "from", **create_linear_axis("Z-score of the top hit", zero=False)}
    bars = {
        "data": {"values": rows},
        "mark": {"type": "rect", "opacity": 0.65, "tooltip": {"expr": "datum.queries + ' queries'"}},
        "encoding": {
            "x": x,
            "x2": {"field": "to"},
            "y": {"field": "queries", **create_linear_axis("queries")},
            "y2": {"datum": 0},
            "color": _encode_category_color(colors),
        },
    }
    threshold = {
        "data": {"values": [{"from": result.z_threshold}]},
        "mark": {"type": "rule", "color": GREY, "strokeWidth": 2, "strokeDash": [6, 4]},
        "encoding": {"x": x},
    }
    return Figure(
        "z",
        title,
        "The dashed line is the threshold.",
        create_top_level_spec({"layer": [bars, threshold]}, SCREEN, title),
    )


def _encode_category_color(categories: Mapping[int, tuple[str, str]]) -> Spec:
    """`categories` maps each value of the field `category` to its legend label and its color."""
    labels, colors = map(list, zip(*categories.values(), strict=True))
    legend = {"title": None, "labelExpr": f"{labels}[indexof({list(categories)}, datum.value)]"}
    scale = {"domain": list(categories), "range": colors}
    return {"field": "category", "type": "nominal", "scale": scale, "legend": legend}
