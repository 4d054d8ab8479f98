"""`foldbench table` and `foldbench plot`: presenting a selection of stored results."""

import sys
from argparse import Namespace
from collections.abc import Mapping

from ..core.messages import escape_controls
from ..io.outputs import validate_output_paths, validate_suffix, write_files_atomically
from ..registry import get_active_registry
from ..reports.charts import build_chart, build_history_chart, validate_chart_options
from ..reports.estimates import Estimator
from ..reports.groups import Groups, group_queries
from ..reports.leaderboard import TABLE_RENDERERS, build_leaderboard
from ..reports.selection import Selection, select_results
from ..reports.vega import FIGURE_SUFFIXES, Chart, Figure, Line, assign_line_styles


def run_command(options: Namespace) -> int:
    is_table = options.command == "table"
    if not is_table:
        validate_chart_options(options.kind, options.metric, options.by, options.weight_by)
    for path in options.output:
        validate_suffix(path, TABLE_RENDERERS if is_table else FIGURE_SUFFIXES)
    validate_output_paths(options.output, [*options.files, options.by])

    selection = select_results(options.files, options.library, options.protocol, options.method, options.reference)
    registry = get_active_registry()
    estimator = Estimator(registry.metrics, options.weight_by)
    groups = None if options.by is None else group_queries(options.by, selection.results, registry)
    (_write_table if is_table else _write_figure)(options, selection, estimator, groups)
    for note in selection.notes:
        print("foldbench:", escape_controls(note), file=sys.stderr)
    return 0


def _write_table(
    options: Namespace, selection: Selection, estimator: Estimator, groups: Mapping[str, Groups] | None
) -> None:
    results = selection.results
    against = options.against if options.against in results else selection.labels.get(options.against, options.against)
    table = build_leaderboard(results, estimator, options.metric, options.sort_by, against, groups)
    write_files_atomically({path: TABLE_RENDERERS[path.suffix.lower()](table) for path in options.output})
    print(table.to_markdown(), end="")


def _write_figure(
    options: Namespace, selection: Selection, estimator: Estimator, groups: Mapping[str, Groups] | None
) -> None:
    """Save the figure, and add its notes to those of `selection`."""
    if options.kind == "history":
        chart = _build_history(selection, options.metric, estimator)
    else:
        labeled = selection.list_results()
        unselected_methods = selection.all_methods - selection.labels.keys()
        styles = assign_line_styles([*unselected_methods, *(item.style_key for item in labeled)])
        lines = [Line(label, styles[style_key], result) for label, style_key, result in labeled]
        chart = build_chart(options.kind, lines, options.metric, estimator, groups)
    Figure.from_chart(chart, options.width).write_files(options.output)
    selection.notes += chart.notes


def _build_history(selection: Selection, metric: str | None, estimator: Estimator) -> Chart:
    """Return a chart with a step for each file or commit, in which a reference is a horizontal line."""
    styles, steps = assign_line_styles([*selection.all_methods, *selection.references]), selection.results_by_source
    lines = [Line(label, styles[method]) for method, label in selection.labels.items()]
    histories = [[results.get(method) for results in steps.values()] for method in selection.labels]
    lines += [Line(label, styles[label]) for label in selection.references]
    histories += [[result] * len(steps) for result in selection.references.values()]
    return build_history_chart(list(steps), lines, histories, metric, estimator)
