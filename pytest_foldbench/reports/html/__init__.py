"""The HTML report: one self-contained file. Its template, style sheet and scripts are in this directory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...core import number_format
from ...core.messages import format_names
from ...core.metrics import BUILT_IN_METRICS, HEADLINE_METRICS, METRICS
from ...core.number_format import get_metric_label, get_short_label
from ...gate.breakdown import count_confusions, group_by_class, group_by_length
from ...gate.outcome import Outcome
from .. import run_tables, vega
from ..estimates import Estimator, classify_difference
from ..leaderboard import build_leaderboard
from ..report import Report, Section
from ..table import Cell, Table
from ..vega import Line, LineStyle, assign_line_styles
from .data import Figure, GridData, build_curve_figures, build_group_figure, build_method_figures, has_query_measures

_DIRECTORY = Path(__file__).parent
_SCRIPTS = ("common.js", "charts.js", "grid.js", "report.js")
_MAX_TABLE_ROWS, _MAX_NAME_WIDTH = 10, 60
_REFERENCE_SUFFIX = " (reference)"
# The definitions of the headers and row labels that are not metrics, by their prefix.
_GLOSSARY = {
    "Z>": ("Z", "is the top hit's distance above the query's mean score, in standard deviations."),
    "changed queries": (
        "Changed queries",
        "differ from the baseline in any measure; worse and better refer to adjusted rank.",
    ),
    "(length alone)": (
        "(length alone)",
        "is a control that ranks targets only by how close their length is to the query's.",
    ),
    "(chance)": ("(chance)", "is the expected value for targets in random order."),
}


@dataclass(frozen=True)
class _MethodView:
    """What the template shows for one method of a section."""

    outcome: Outcome
    figures: list[Figure]
    tables: list[Table]


@dataclass(frozen=True)
class _SectionView:
    """What the template shows for a section. `name` is unique, and identifies it in the page's URL."""

    name: str
    title: str
    failure_count: int
    summary: Table
    lead_sentence: str
    glossary: list[tuple[str, str]]
    details: list[Table]
    remarks: list[str]
    # By the name of each method and reference in the charts.
    colors: dict[str, str]
    figures: list[Figure]
    groupings: list[tuple[Figure, Table]]
    methods: list[_MethodView]
    grid_data: GridData


def render_report(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(_DIRECTORY), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {
        "script_json": _encode_script_json,
        "cell_class": _get_cell_class,
        "csv": Table.to_csv,
        "diagnosis": run_tables.list_diagnosis_sentences,
    }
    labels = [outcome.method for outcome in report.outcomes]
    labels += [name + _REFERENCE_SUFFIX for section in report.sections for name in section.references]
    styles = assign_line_styles(labels)
    names = _build_section_names(report.sections)
    return environment.get_template("report.html").render(
        verdict=report.verdict,
        has_failed=report.has_failed,
        problems=report.problems,
        not_reached=report.not_reached,
        failed_outcomes=report.failed,
        has_one_line=len(labels) == 1,
        sections=[_build_section(section, name, styles) for section, name in zip(report.sections, names, strict=True)],
        style_sheet=(_DIRECTORY / "report.css").read_text("utf-8"),
        scripts=[vega.load_vega_bundle(), *((_DIRECTORY / name).read_text("utf-8") for name in _SCRIPTS)],
    )


def _build_section_names(sections: Sequence[Section]) -> list[str]:
    """Sections can share a library and a protocol, as a classifier's and a search method's do. Add a method then."""
    names = [f"{section.library}, {section.protocol}" for section in sections]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} ({format_names((o.method for o in section.outcomes), 2, quote=False)})"
        for name, section in zip(names, sections, strict=True)
    ]


def _build_section(section: Section, name: str, styles: Mapping[str, LineStyle]) -> _SectionView:
    summary = run_tables.build_summary_table(section)
    details = run_tables.build_detail_tables(section, all_pairs=True)
    remarks = run_tables.list_remarks(section)
    measured = [(outcome, outcome.result) for outcome in section.outcomes if outcome.result]
    results = {outcome.method: result for outcome, result in measured}
    results |= {name + _REFERENCE_SUFFIX: result for name, result in section.references.items()}
    lines = [Line(label, styles[label], result) for label, result in results.items()]
    changed = [outcome for outcome in section.outcomes if outcome.has_changed]
    return _SectionView(
        name=name,
        title=section.title,
        failure_count=sum(bool(outcome.failures) for outcome in section.outcomes),
        summary=summary,
        lead_sentence=_describe_lead(section),
        glossary=_select_glossary(summary, details, remarks),
        details=details,
        remarks=remarks,
        colors={line.name: line.style.color for line in lines},
        figures=build_curve_figures(lines, changed) if measured else [],
        groupings=_build_groupings(section, list(filter(has_query_measures, lines))),
        methods=[
            _MethodView(outcome=outcome, figures=build_method_figures(outcome, result), tables=_build_tables(outcome))
            for outcome, result in measured
        ],
        grid_data=GridData(measured),
    )


def _build_groupings(section: Section, lines: Sequence[Line]) -> list[tuple[Figure, Table]]:
    """Return a chart and a table for each way to group the queries that gives several groups."""
    if not section.results:
        return []
    groupings = {
        "class": group_by_class(section.results[0]),
        "query length": group_by_length(section.results[0]),
        "overlap with the training set": next(filter(None, (result.overlap_masks for result in section.results)), {}),
    }
    results = {line.name: line.result for line in lines if line.result}
    estimator = Estimator({name: BUILT_IN_METRICS[name] for name in (*HEADLINE_METRICS, "queries", "reported")})
    views = []
    for name, groups in groupings.items():
        if len(groups) > 1:
            table = build_leaderboard(
                results, estimator, HEADLINE_METRICS, section.sort_metric, groups=dict.fromkeys(results, groups)
            )
            figure = build_group_figure(f"Sensitivity by {name}", lines, estimator, groups)
            views.append((figure, replace(table, title=f"Metrics by {name}")))
    return views


def _build_tables(outcome: Outcome) -> list[Table]:
    """Return the non-empty tables of one method: where it changed, and the folds that it confuses most."""
    assert outcome.result
    pairs = count_confusions(outcome.result)[:_MAX_TABLE_ROWS]
    confusion_table = run_tables.build_confusion_table(outcome.result, pairs, _MAX_NAME_WIDTH, "Folds most confused")
    return [
        table
        for table in [*run_tables.build_diagnosis_tables(outcome, _MAX_TABLE_ROWS, _MAX_NAME_WIDTH), confusion_table]
        if table.rows
    ]


def _select_glossary(summary: Table, details: Sequence[Table], remarks: Sequence[str]) -> list[tuple[str, str]]:
    """Return the entries for the tables' headers, the control rows and the thresholds."""
    terms = [header for table in [summary, *details] for header in table.headers]
    terms += [str(row[0]) for row in summary.rows if str(row[0]).startswith("(")]
    terms += [word for remark in remarks if remark.startswith("thresholds") for word in remark.split()]
    metrics = [
        metric for metric in METRICS if metric.description and {metric.name, get_short_label(metric.name)} & {*terms}
    ]
    return [
        *((get_metric_label(metric.name), metric.description) for metric in metrics),
        *(entry for prefix, entry in _GLOSSARY.items() if any(term.startswith(prefix) for term in terms)),
    ]


def _describe_lead(section: Section) -> str:
    """Say in which metrics the first method differs significantly from the second."""
    if not section.contrasts:
        return ""
    contrast = section.contrasts[0]
    # The changes go from the first method to the second, so "worse" means that the first is ahead.
    phrases = {"worse": "clearly ahead in", "better": "clearly behind in", "unclear": "not clearly different in"}
    clauses = [
        f"{phrase} {', '.join(labels)}"
        for verdict, phrase in phrases.items()
        if (
            labels := [
                number_format.get_metric_label(c.metric) for c in contrast.changes if classify_difference(c) == verdict
            ]
        )
    ]
    return f"Against the next method, {contrast.method}, {contrast.against} is {'; '.join(clauses)}." if clauses else ""


def _get_cell_class(cell: str | Cell, header: str) -> str:
    """Return the CSS class that colours a significant change or a failed status, or ""."""
    if isinstance(cell, Cell) and cell.change and cell.change.interval:
        return classify_difference(cell.change)
    return "failed" if header == "status" and str(cell).isupper() else ""


def _encode_script_json(value: object) -> str:
    """Return JSON that can't close the script element around it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
