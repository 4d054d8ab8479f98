"""The tables and remarks of a run, which the terminal, Markdown and HTML reports share."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ..core.messages import format_names
from ..core.metrics import HEADLINE_METRICS, METRICS
from ..core.number_format import (
    format_distinct_values,
    format_duration,
    format_percent_change,
    format_value,
    get_metric_label,
    get_short_label,
)
from ..core.result import Result
from ..gate.breakdown import Breakdown, Confusion, GroupChange, QueryChange
from ..gate.changes import Change, format_difference, format_difference_interval
from ..gate.diagnosis import check_evalue_calibration
from ..gate.outcome import Outcome
from ..gate.thresholds import list_gated_metrics
from .estimates import classify_difference
from .leaderboard import describe_references, describe_training_overlap, select_unseen
from .report import Section
from .table import Cell, Table, truncate_text

_ALWAYS_MEASURED = {metric.name for metric in METRICS if metric.applies_to_all_protocols}
# The optional columns of the summary, the least important first.
OPTIONAL_COLUMNS = ("z_scores", "baseline_adjusted_rank", "cpu", "baseline_top_hits")
_THRESHOLD_GLOSSES = {
    "unanswered": " (no hits)",
    "found_e0.001": " (relatives at E<=0.001)",
    "wrong_e0.1": " (wrong hits at E<=0.1)",
}
# By whether the top hit was a relative in the baseline, and whether it is now.
_TOP_HIT_TRANSITIONS = {(True, False): "lost", (False, True): "gained", (True, True): "right", (False, False): "wrong"}
_SummaryRow = dict[str, str | Cell]


def build_summary_table(section: Section, omitted_columns: Collection[str] = ()) -> Table:
    """Return a row for each method and reference, then the controls. Omit the given `OPTIONAL_COLUMNS`."""
    row_groups = [(outcome.result, _build_outcome_rows(outcome)) for outcome in section.outcomes]
    for name, reference in section.references.items():
        row_groups.append((reference, [_build_summary_row(name, reference.metrics) | {"status": "reference"}]))
    row_groups.sort(key=lambda row_group: section.get_sort_key(row_group[0]))
    rows = [row for _, group_rows in row_groups for row in group_rows]
    z_header = ""
    for result in section.results[:1]:
        z_header = f"Z>{result.z_threshold:g} right/wrong"
        if result.control:
            rows.append(_build_summary_row("(length alone)", result.control))
        rows.append(_build_summary_row("(chance)", {"adjusted_rank": result.metrics["chance_adjusted_rank"]}))
    headers = {
        "method": "method<",
        "adjusted_rank": get_short_label("adjusted_rank"),
        "baseline_adjusted_rank": "baseline",
        "rank_change": "change",
        "top_hits": "T",
        "baseline_top_hits": "baseline",
        "sensitivity": get_short_label("sensitivity"),
        "z_scores": z_header,
        "changed_queries": "changed queries",
        "cpu": get_short_label("cpu_seconds"),
        "status": "status<",
    }
    keys = [key for key in headers if key not in omitted_columns]
    cells = [[row.get(key, Cell("")) for key in keys] for row in rows]
    return Table("", [headers[key] for key in keys], cells).drop_empty_columns()


def _build_outcome_rows(outcome: Outcome) -> list[_SummaryRow]:
    """Return the method's row and, if it has `trained_on`, the row of its unseen queries."""
    result, baseline, definitions = outcome.result, outcome.baseline, outcome.metric_definitions
    row = _build_summary_row(outcome.method, result.metrics if result else {}, baseline)
    if changed := outcome.changed_queries:
        text = f"{changed.total} ({changed.worse} worse, {changed.better} better)" if changed.total else "identical"
        row["changed_queries"] = Cell(text, fields={f"queries_{key}": count for key, count in asdict(changed).items()})
    if result:
        row["cpu"] = Cell(format_duration(result.cpu_seconds), fields={"cpu_seconds": result.cpu_seconds})
    row["status"] = _format_status(outcome)
    if not (result and (unseen := select_unseen(result, result, definitions))):
        return [row]
    unseen_baseline = baseline and select_unseen(baseline, result, definitions)
    return [row, _build_summary_row(f"{outcome.method} (unseen)", unseen.metrics, unseen_baseline)]


def _build_summary_row(name: str, metrics: Mapping[str, Any], baseline: Result | None = None) -> _SummaryRow:
    """Return the cells that `metrics` and `baseline` have values for, by column key."""
    row: _SummaryRow = {"method": name}
    for prefix, values in (("", metrics), ("baseline_", baseline.metrics if baseline else {})):
        for metric in HEADLINE_METRICS:
            value = values.get(metric)
            row[prefix + metric] = Cell(format_value(metric, value), fields={prefix + metric: value})
    if baseline and "adjusted_rank" in metrics:
        before = baseline.metrics["adjusted_rank"]
        change = (metrics["adjusted_rank"] - before) / before
        row["rank_change"] = Cell(format_percent_change(change), fields={"adjusted_rank_change": change})
    if metrics.get("z_correct") is not None:
        counts = {key: metrics.get(key) or 0 for key in ("z_correct", "z_wrong")}
        row["z_scores"] = Cell("/".join(f"{count:.0f}" for count in counts.values()), fields=counts)
    return row


def _format_status(outcome: Outcome) -> str:
    """Return the status, in upper case if it fails the build."""
    if outcome.status == "updated" and outcome.is_worse:
        return "updated (worse)"
    return outcome.status.upper() if outcome.failures else outcome.status


def build_detail_tables(section: Section, all_pairs: bool = False) -> list[Table]:
    """Return the non-empty tables that supplement the summary."""
    best = section.outcomes[0].method
    changed = [(outcome.method, outcome.changes) for outcome in section.outcomes if outcome.has_changed]
    contrasts = [
        (f"{contrast.method} against {contrast.against}" if all_pairs else contrast.method, contrast.changes)
        for contrast in section.contrasts
        if all_pairs or contrast.against == best
    ]
    tables = [
        _build_extra_metric_table(section),
        _build_overlap_table(section),
        _build_level_table(section),
        _build_change_table("Change from the baseline, with 95% interval", changed),
        _build_change_table(
            f"Difference {'between methods' if all_pairs else f'from {best}'}, with 95% interval", contrasts
        ),
    ]
    return [table for table in tables if table.rows]


def list_remarks(section: Section, verbose: bool = True) -> list[str]:
    """Return the thresholds, warnings and notes. Unless `verbose`, a method that passed has only its warnings."""
    lines = _describe_thresholds(section.outcomes)
    if section.sort_metric == "sensitivity":
        lines.append("sorted by sensitivity: the methods report very different fractions of the relatives")
    for outcome in section.outcomes:
        result, notes = outcome.result, list[str | None](outcome.warnings)
        if result:
            notes += [check_evalue_calibration(result), describe_training_overlap(result)]
        if verbose or outcome.failures or outcome.status not in ("ok", "improved"):
            if result:
                notes += [_describe_source(result), _describe_repeats(result), _describe_trusted_score(result)]
                notes += result.notes
            notes += outcome.notes
        lines += [f"{outcome.method}: {note}" for note in dict.fromkeys(notes) if note]
    if section.references:
        lines.append(f"references: {describe_references(section.references)}")
    return lines


def _describe_thresholds(outcomes: Sequence[Outcome]) -> list[str]:
    """Return a line for each distinct set of thresholds. All but the most common name their methods."""
    methods_by_text: dict[str, list[str]] = {}
    for outcome in outcomes:
        if outcome.result and outcome.in_force:
            items = [
                f"{get_metric_label(name)} {outcome.in_force[name]}{_THRESHOLD_GLOSSES.get(name, '')}"
                for name in list_gated_metrics(outcome.in_force)
            ]
            items += [f"{get_metric_label(name)} limit {limit}" for name, limit in outcome.limits.items()]
            methods_by_text.setdefault(", ".join(items) or "none", []).append(outcome.method)
    texts = sorted(methods_by_text, key=lambda text: -len(methods_by_text[text]))
    exceptions = [f"thresholds of {format_names(methods_by_text[text], 5, quote=False)}: {text}" for text in texts[1:]]
    return [f"thresholds: {texts[0]}", *exceptions] if texts else []


def _describe_source(result: Result) -> str:
    """Say how many rows of a hit table were read and what ranks them, or return "" for other scorers."""
    facts = result.facts
    if not {"rows_read", "rows_repeated", "rows_skipped", "ranked_by"} <= facts.keys():
        return ""
    program = f"{facts['program']}; " if "program" in facts else ""
    return (
        f"{program}{facts['rows_read']:,} rows read, {facts['rows_repeated']:,} repeated, "
        f"{facts['rows_skipped']:,} skipped; ranked by {facts['ranked_by']}"
    )


def _describe_repeats(result: Result) -> str:
    if not result.repeats:
        return ""
    deviations = (f"{get_metric_label(name)} {format_value(name, result.get_sd(name))}" for name in HEADLINE_METRICS)
    return f"the mean of {len(result.repeats)} repeats, with an SD of: {', '.join(deviations)}"


def _describe_trusted_score(result: Result) -> str:
    if result.trusted_score is None:
        return ""
    recall = result.curve["found"][result.curve["score"] == result.trusted_score].max(initial=0)
    return f"99% precision at a score of {result.trusted_score:.6g}, which finds {recall:.1%} of the relatives"


def _build_extra_metric_table(section: Section) -> Table:
    """Show the protocol's own metrics, those of plugins, and any that is gated but not in the summary."""
    measured = {outcome.method: outcome.result.metrics for outcome in section.outcomes if outcome.result}
    gated_names = {
        name for outcome in section.outcomes for name in (*list_gated_metrics(outcome.in_force), *outcome.limits)
    }

    def is_shown(name: str, value: Any) -> bool:
        if name == "unanswered":
            return bool(value)
        return name not in HEADLINE_METRICS and (name not in _ALWAYS_MEASURED or name in gated_names)

    names = dict.fromkeys(name for metrics in measured.values() for name in metrics if is_shown(name, metrics[name]))
    references = {f"{name} (reference)": result.metrics for name, result in section.references.items()}
    rows = [
        [method, *(format_value(name, metrics.get(name), 1) for name in names)]
        for method, metrics in (measured | references).items()
    ]
    return Table("Further metrics", ["method<", *names], [row for row in rows if any(row[1:])])


def _build_overlap_table(section: Section) -> Table:
    """Return the headline metrics for each level of overlap with a method's training set."""
    rows = []
    for outcome in section.outcomes:
        results = [result for result in (outcome.baseline, outcome.result) if result]
        for level, mask in outcome.result.overlap_masks.items() if outcome.result else ():
            subsets = [result.select_queries(mask, outcome.metric_definitions) for result in results]
            values = ([format_value(name, subset.metrics[name]) for subset in subsets] for name in HEADLINE_METRICS)
            rows.append(
                [outcome.method, level, str(mask.sum()), *(" -> ".join(dict.fromkeys(pair)) for pair in values)]
            )
    columns = ["method<", "shares<", "queries", *map(get_metric_label, HEADLINE_METRICS)]
    return Table("By what a query shares with the training set", columns, rows)


def _build_level_table(section: Section) -> Table:
    """Return the fraction of top hits that are right at each level of the label."""
    accuracies = {outcome.method: outcome.result.accuracy_by_level for outcome in section.outcomes if outcome.result}
    accuracies = {method: levels for method, levels in accuracies.items() if len(levels) > 1}
    names = dict.fromkeys(name for levels in accuracies.values() for name in levels)
    rows = [
        [method, *(f"{levels[name]['accuracy']:.1%}" if name in levels else "" for name in names)]
        for method, levels in accuracies.items()
    ]
    return Table("Accuracy of the top hit, by level", ["method<", *names], rows)


def _build_change_table(title: str, entries: Sequence[tuple[str, list[Change]]]) -> Table:
    """Show the headline metrics, and any other that changed in some row."""
    changed_names = [change.metric for _, changes in entries for change in changes if change.now != change.before]
    names = dict.fromkeys([*HEADLINE_METRICS, *changed_names])
    rows: list[list[str | Cell]] = []
    for label, changes in entries:
        cells = {change.metric: _build_change_cell(change) for change in changes}
        rows.append([label, *(cells.get(name, Cell("")) for name in names)])
    return Table(title, ["method<", *map(get_metric_label, names)], rows)


def _build_change_cell(change: Change) -> Cell:
    """The text is relative where possible. The CSV fields are always absolute."""
    low, high = change.interval or (None, None)
    values = {"": change.now - change.before, "_low": low, "_high": high, "_verdict": classify_difference(change)}
    fields = {f"{change.metric}_difference{suffix}": value for suffix, value in values.items()}
    return Cell(format_difference(change), format_difference_interval(change), fields, change)


def list_diagnosis_sentences(outcome: Outcome) -> list[str]:
    """Return the probable cause of a change and the count of changed top hits, or nothing if no query changed."""
    breakdown = outcome.breakdown
    if breakdown is None or not breakdown.folds:
        return []
    lost, gained = len(breakdown.top_hits_lost), len(breakdown.top_hits_gained)
    return [
        f"Where (by {get_metric_label(breakdown.metric)}): {breakdown.summary}",
        f"Top hits: {lost} lost, {gained} gained.",
    ]


def build_diagnosis_tables(outcome: Outcome, rows: int, name_width: int = 36) -> list[Table]:
    """Return `build_breakdown_tables` of an outcome, or nothing if it has no baseline."""
    if outcome.breakdown is None or outcome.result is None:
        return []
    return build_breakdown_tables(outcome.breakdown, outcome.result, rows, name_width)


def build_breakdown_tables(breakdown: Breakdown, result: Result, rows: int, name_width: int = 36) -> list[Table]:
    """Return the non-empty tables that locate a change. Lists of queries and folds have at most `rows` rows."""
    if not breakdown.folds:
        return []
    worst_folds = [fold for fold in breakdown.folds if fold.has_lost][:rows]
    worst_folds = [replace(fold, name=_format_fold(result, fold.name, name_width)) for fold in worst_folds]
    confusions = [confusion for confusion in breakdown.confusions if confusion.queries > (confusion.before or 0)]
    level_rows = []
    for level in breakdown.distances:
        wrong_above = _format_transition(*(f"{count:.1f}" for count in level.wrong_above))
        level_rows.append([f"same {level.level}", str(level.relatives), wrong_above, _format_transition(*level.found)])
    level_columns = ["closest level<", "relatives", "wrong targets above", "above all wrong"]
    tables = [
        _build_worst_query_table(result, breakdown.metric, breakdown.queries[:rows], name_width),
        _build_group_table("Folds that lost most", "fold<", breakdown.metric, worst_folds),
        _build_group_table("By class", "class<", breakdown.metric, breakdown.classes),
        _build_group_table("By query length", "residues<", breakdown.metric, breakdown.lengths),
        Table("By distance of the relative", level_columns, level_rows),
        build_confusion_table(result, confusions[:rows], name_width, "Confusions that grew most"),
    ]
    return [table for table in tables if table.rows]


def build_confusion_table(result: Result, pairs: Sequence[Confusion], name_width: int, title: str) -> Table:
    """Return a row for each pair of a query's fold and its wrong top hit's fold."""
    rows = [
        [
            _format_fold(result, pair.fold, name_width),
            _format_fold(result, pair.wrong_fold, name_width),
            str(pair.queries) if pair.before is None else _format_transition(pair.before, pair.queries),
        ]
        for pair in pairs
    ]
    return Table(title, ["query's fold<", "top hit's fold<", "queries"], rows)


def _format_fold(result: Result, fold: str, width: int) -> str:
    return f"{fold} {truncate_text(result.fold_names.get(fold, ''), max(8, width - len(fold)))}".strip()


def _format_transition(before: object, now: object) -> str:
    return f"{before} -> {now}"


def _format_metric_transition(metric: str, pair: tuple[float, float]) -> str:
    return _format_transition(*format_distinct_values(metric, *pair))


def _build_worst_query_table(result: Result, metric: str, queries: Sequence[QueryChange], name_width: int) -> Table:
    """Show the metric that the queries were selected by, since a query may have improved in another."""
    rows = []
    for query in queries:
        transition = _format_metric_transition(metric, query.value)
        top_hit = _TOP_HIT_TRANSITIONS[query.top_correct]
        wrong_target = _describe_wrong_target(result, query, name_width - 4)
        rows.append([query.id, query.fold, str(query.length or ""), transition, top_hit, wrong_target])
    columns = ["query<", "fold<", "length", get_short_label(metric), "top hit<", "best wrong target<"]
    return Table("Queries that lost most", columns, rows).drop_empty_columns()


def _describe_wrong_target(result: Result, query: QueryChange, name_width: int) -> str:
    """Return the query's best wrong target with its fold, or why it has none."""
    if not query.top_wrong:
        return "none reported" if query.answered else "no hits at all"
    fold = _format_fold(result, query.top_wrong_fold, name_width) if query.top_wrong_fold else "outside the library"
    # A classifier's target is the fold itself.
    return fold if query.top_wrong == query.top_wrong_fold else f"{query.top_wrong}, {fold}"


def _build_group_table(title: str, first_column: str, metric: str, groups: Sequence[GroupChange]) -> Table:
    """Return a row for each of `groups`, with its `metric` and T in the baseline and now."""
    rows = []
    for group in groups:
        counts = map(str, (group.queries, group.worse, group.better))
        top_hits = "" if metric == "top_hits" else _format_transition(*group.top_hits)
        rows.append([group.name, *counts, _format_metric_transition(metric, group.value), top_hits])
    columns = [first_column, "queries", "worse", "better", get_short_label(metric), "T"]
    return Table(title, columns, rows).drop_empty_columns()
