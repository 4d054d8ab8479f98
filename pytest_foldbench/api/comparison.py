"""`foldbench.compare`: several methods' results side by side, and the reference results to compare with."""

import os
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.exceptions import FoldbenchError, validate_name
from ..core.library import Library, StrPath
from ..core.messages import format_names, quote_value
from ..core.protocols import Protocol
from ..core.result import Result
from ..datasets.references import load_reference_results
from ..gate.changes import Change
from ..io.outputs import validate_output_paths, validate_suffix, write_files_atomically
from ..registry import get_active_registry
from ..reports.charts import build_chart, build_history_chart, validate_chart_options
from ..reports.estimates import Estimator
from ..reports.groups import GroupSpec, group_queries
from ..reports.leaderboard import TABLE_RENDERERS, build_leaderboard, build_result_table
from ..reports.selection import label_references, select_references, select_results, validate_comparable
from ..reports.table import Table
from ..reports.terminal import wrap_text
from ..reports.vega import Figure, Line, assign_line_styles

_USAGE = 'compare takes a dict of names and results, such as {"mine": foldbench.evaluate(...)}, or paths of reports'


def compare(
    results: Mapping[str, Result | Sequence[Result] | StrPath] | StrPath | Sequence[StrPath],
    *,
    library: str | None = None,
    protocol: str | None = None,
    references: Sequence[str] = (),
) -> Comparison:
    """Compare methods in tables, figures and intervals. A notebook shows the table.

    Parameters
    ----------
    results : dict, path or list of paths
        JSON reports, baselines, directories of them or git revisions. Or a dict from each method's name to its
        `Result`, to a list of results that are its repeats, or to a file with one method. All must be of one library
        and one protocol.
    library, protocol : str, optional
        Which results to take from files that hold several.
    references : list of str, optional
        Names of reference results to add, or "all". See `load_references`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> by_length = foldbench.pairwise(lambda query, target: -abs(len(query.sequence) - len(target.sequence)))
    >>> constant = foldbench.pairwise(lambda query, target: 0)
    >>> scorers = {"length": by_length, "constant": constant}
    >>> foldbench.compare({name: foldbench.evaluate(scorer, "scope82") for name, scorer in scorers.items()})
    <Comparison on scope82, fold: 'length', 'constant'>
    """
    if isinstance(results, Mapping):
        loaded = {name: _load_method(name, value, library, protocol) for name, value in results.items()}
    else:
        loaded = _load_results(results if isinstance(results, list | tuple) else [results], library, protocol)
    comparison = Comparison(loaded)
    comparison.results |= label_references([references] if isinstance(references, str) else references, loaded)
    return comparison


def load_references(library: StrPath | Library, protocol: str | Protocol = "fold") -> dict[str, Result]:
    """Return the results of known methods on a library, to compare your own with.

    Parameters
    ----------
    library : str or Library
        `scope1500` or `scope-deep`, whose results are in the package, or `scop40`, whose results are downloaded.
    protocol : str or Protocol
        One that the library's references were measured under. The error for another lists them.

    Returns
    -------
    dict of str to Result
        By the method's name. `facts["reference"]` says where each result comes from.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> round(foldbench.load_references("scope1500")["composition"].metrics["adjusted_rank"], 1)
    157.1
    """
    library, protocol = Library.load(library), get_active_registry().get_protocol(protocol)
    results = load_reference_results(library.name, protocol.name)
    if any(result.fingerprint != library.compute_fingerprint(protocol) for result in results.values()):
        raise FoldbenchError(
            f"the references are for the built-in {library.name} and protocol {protocol.name!r}, and yours differ. "
            "Pass the two names"
        )
    return results


class Comparison:
    """What `compare` returns. docs/comparisons.md describes the table and the figures.

    Attributes
    ----------
    results : dict of str to Result

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", "pqrs", ["a.1.1.1", "a.1.1.1", "b.1.1.1", "b.1.1.1"])
    >>> right = foldbench.evaluate(foldbench.hits([(*pair, 9) for pair in ("pq", "qp", "rs", "sr")]), library)
    >>> half = foldbench.evaluate(foldbench.hits([(*pair, 9) for pair in ("pq", "rs")]), library)
    >>> comparison = foldbench.compare({"right": right, "half": half})
    >>> comparison.interval("half", "sensitivity")
    (0.5, 0.5)
    >>> comparison.difference("right", "half", "top_hits").interval
    (2.0, 2.0)
    >>> print(comparison.table("table.csv", metrics=["top_hits"]), end="")
    method,library,protocol,queries,top_hits,top_hits_low,top_hits_high,top_hits_share
    right,toy,fold,4,4,4.0,4.0,1.0
    half,toy,fold,4,2,2.0,2.0,0.5
    >>> comparison.plot("sensitivity", "figure.pdf")
    <Figure: Sensitivity up to the first wrong hit>
    """

    def __init__(self, results: Mapping[str, Result]) -> None:
        if not (isinstance(results, Mapping) and results):
            raise FoldbenchError(_USAGE)
        for name, result in results.items():
            if not isinstance(result, Result):
                raise FoldbenchError(f"{quote_value(name)} is no Result. Give what foldbench.evaluate returns")
        self.results = {str(name): result for name, result in results.items()}
        validate_comparable(self.results.items())

    def interval(self, method: str, metric: str, *, weight_by: str | None = None) -> tuple[float, float] | None:
        """Return the 95% interval of a method's metric, or None if the metric has no per-query values."""
        estimator = _create_estimator(weight_by)
        result = estimator.summarize_queries(self._get_result(method))
        return estimator.estimate_metric(result, estimator.resolve_metric([result], metric)).interval

    def difference(self, method: str, against: str, metric: str, *, weight_by: str | None = None) -> Change:
        """Return the change from `against` (``before``) to `method` (``now``), with its paired 95% ``interval``.

        Its ``verdict`` is "better" or "worse" if the interval excludes 0, "same" if the methods don't differ, and
        otherwise "unclear". The overlap of the two methods' own intervals is no such test.
        """
        estimator = _create_estimator(weight_by)
        before, now = (estimator.summarize_queries(self._get_result(name)) for name in (against, method))
        metric = estimator.resolve_metric([now], estimator.resolve_metric([before], metric))
        change = estimator.compute_difference(before, now, metric)
        assert change
        return change

    def groups(self, by: GroupSpec) -> dict[str, Comparison]:
        """Return a comparison over the queries of each group. `by` is as in `table`."""
        estimator, subsets = _create_estimator(), defaultdict[str, dict[str, Result]](dict)
        for method, groups in group_queries(by, self.results, get_active_registry()).items():
            for name, mask in groups.items():
                subsets[name][method] = estimator.summarize_queries(self.results[method], mask)
        return {name: Comparison(results) for name, results in subsets.items()}

    def table(
        self,
        path: StrPath | None = None,
        *,
        metrics: Sequence[str] = (),
        sort_by: str | None = None,
        against: str | None = None,
        by: GroupSpec | None = None,
        weight_by: str | None = None,
    ) -> str:
        """A row for each method, with an interval for each value.

        Parameters
        ----------
        path : path, optional
            A file to write, ending in ``.md``, ``.csv`` or ``.tex``.
        metrics : list of str, optional
            The columns. By default adjusted rank, T, sensitivity and the protocol's own.
        sort_by : str, optional
            A metric. By default the first, or sensitivity if the methods report very different shares of pairs.
        against : str, optional
            A method. Adds each paired difference from it, with its interval and a Holm-adjusted p-value.
        by : str, path or dict, optional
            Adds rows for groups of queries: "class", "length", "seen", "identity", a file of ids and group names, or
            such a dict.
        weight_by : "fold" or "superfamily", optional
            Gives each fold or superfamily the same weight.

        Returns
        -------
        str
            The file's text, or Markdown if there is no file.
        """
        paths = _validate_optional_path(path)
        render = TABLE_RENDERERS[validate_suffix(paths[0], TABLE_RENDERERS) if paths else ".md"]
        names = [metrics] if isinstance(metrics, str) else metrics
        groups = None if by is None else group_queries(by, self.results, get_active_registry())
        text = render(build_leaderboard(self.results, _create_estimator(weight_by), names, sort_by, against, groups))
        write_files_atomically(dict.fromkeys(paths, text))
        return text

    def plot(
        self,
        kind: str,
        path: StrPath | None = None,
        *,
        metric: str | None = None,
        width: float | None = None,
        by: GroupSpec | None = None,
        weight_by: str | None = None,
    ) -> Figure:
        """A figure. A method that lacks what it needs is left out, with a warning.

        Parameters
        ----------
        kind : str
            ``ranks``, ``sensitivity``, ``coverage``, ``precision-recall``, ``evalues``, ``speed``, ``groups`` or
            ``history``. The last takes the results as steps of one method, in their order.
        path : path, optional
            A file to write, ending in ``.svg``, ``.pdf`` or ``.png``.
        metric : str, optional
            For ``speed``, ``groups`` and ``history``. Sensitivity by default.
        width : float, optional
            In millimetres: 85 by default, or 178 for three panels.
        by, weight_by : optional
            As in `table`. ``groups`` requires `by`.

        Returns
        -------
        Figure
            A notebook shows it. Its ``spec`` is Vega-Lite, with the points in it.
        """
        validate_chart_options(kind, metric, by, weight_by)
        paths, estimator = _validate_optional_path(path), _create_estimator(weight_by)
        if kind == "history":
            line = Line(self._title, assign_line_styles([self._title])[self._title])
            chart = build_history_chart(list(self.results), [line], [list(self.results.values())], metric, estimator)
        else:
            styles = assign_line_styles(self.results)
            lines = [Line(name, styles[name], result) for name, result in self.results.items()]
            groups = None if by is None else group_queries(by, self.results, get_active_registry())
            chart = build_chart(kind, lines, metric, estimator, groups)
        figure = Figure.from_chart(chart, width)
        figure.write_files(paths)
        for note in figure.notes:
            warnings.warn(note, stacklevel=2)
        return figure

    @property
    def _title(self) -> str:
        first = next(iter(self.results.values()))
        return f"{first.library}, {first.protocol}"

    def _get_result(self, method: str) -> Result:
        validate_name("method", method, self.results)
        return self.results[method]

    def __repr__(self) -> str:
        return f"<Comparison on {self._title}: {format_names(self.results, 8)}>"

    def __str__(self) -> str:
        table = self._build_display_table()
        return "\n".join([*table.to_lines(), *wrap_text(table.caption)])

    def _repr_html_(self) -> str:
        return self._build_display_table().to_html()

    def _build_display_table(self) -> Table:
        results = dict(zip(self.results, _fill_control_from_reference(list(self.results.values())), strict=True))
        return build_leaderboard(results, _create_estimator())


def render_result_html(result: Result) -> str:
    """Return the table that a notebook shows for one result."""
    return build_result_table(_fill_control_from_reference([result])[0], _create_estimator()).to_html()


def _fill_control_from_reference(results: list[Result]) -> list[Result]:
    """`evaluate` doesn't measure the control, so take it from the reference `length` where there is one."""
    try:
        [(_, control)] = select_references(["length"], results[:1])
    except FoldbenchError:
        return results
    return [replace(result, control=result.control or control.metrics) for result in results]


def _create_estimator(weight_by: str | None = None) -> Estimator:
    return Estimator(get_active_registry().metrics, weight_by)


def _load_results(paths: Sequence[Any], library: str | None, protocol: str | None) -> dict[str, Result]:
    """Return the results in reports, baselines or git revisions by method, and warn of any that are left out."""
    if not (paths and all(isinstance(path, str | os.PathLike) for path in paths)):
        raise FoldbenchError(_USAGE)
    selection = select_results(list(map(os.fspath, paths)), library, protocol, [])
    for note in selection.notes:
        warnings.warn(note, stacklevel=3)
    return selection.results


def _load_method(name: str, value: Any, library: str | None, protocol: str | None) -> Any:
    """Convert a path or a list of repeats to one `Result`. Any other value is returned for `Comparison` to check."""
    if isinstance(value, str | os.PathLike):
        results = _load_results([value], library, protocol)
        if len(results) > 1 and name not in results:
            raise FoldbenchError(
                f"{value} has no method {quote_value(name)}, but {format_names(results)}. Use one of those names"
            )
        return results.get(name) or next(iter(results.values()))
    if isinstance(value, list | tuple) and value and all(isinstance(item, Result) for item in value):
        validate_comparable((f"{name}[{index}]", result) for index, result in enumerate(value))
        return Result.from_repeats([run for result in value for run in result.runs])
    return value


def _validate_optional_path(path: StrPath | None) -> list[Path]:
    """Return `path` as a list of no or one valid output path."""
    paths = [] if path is None else [Path(path)]
    validate_output_paths(paths)
    return paths
