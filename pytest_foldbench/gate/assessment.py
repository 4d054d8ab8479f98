"""The assessment of a result against its baseline and thresholds. It is pure, and assigns no status."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.messages import format_names
from ..core.metrics import BUILT_IN_METRICS, COST_METRICS, HEADLINE_METRICS, Metric
from ..core.number_format import format_distinct_values, format_percent_change, format_value, get_metric_label
from ..core.result import Result
from .changes import (
    Change,
    ChangedQueries,
    compute_changes,
    count_changed_queries,
    find_changed_queries,
    format_difference,
    format_difference_interval,
    is_comparable,
    is_relative,
)
from .diagnosis import describe_rank_gain, describe_unanswered_queries
from .rules import QUERY_RULES, TOLERANCE_RULES, QueryRule, check_query_rules, describe_disabled_rules
from .statistics import RepeatTests, check_repeats_at_chance
from .thresholds import OFF, Tolerance, apply_default_tolerances, list_gated_metrics, validate_limit_can_fail


class FindingKind(Enum):
    """Why a result fails the gate."""

    INVALID_THRESHOLD = auto()
    LIMIT = auto()
    INCOMPARABLE = auto()
    REGRESSION = auto()
    CHANGED = auto()
    UNRECORDABLE = auto()


@dataclass(frozen=True)
class Finding:
    """One reason to fail, with its message for the user."""

    kind: FindingKind
    message: str


@dataclass(frozen=True)
class Assessment:
    """What `assess_result` found. The first of `findings` gives the status."""

    in_force: Mapping[str, Any]
    # None if there is no baseline, or it is of another library or protocol.
    baseline: Result | None = None
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    # Details, for verbose output and reports.
    notes: tuple[str, ...] = ()
    # What the user must see even if the result passes.
    warnings: tuple[str, ...] = ()
    changed_queries: ChangedQueries | None = None

    @property
    def is_recordable(self) -> bool:
        """Whether an update may record the result: False if it fails whatever its baseline is."""
        blocking_kinds = FindingKind.INVALID_THRESHOLD, FindingKind.LIMIT, FindingKind.UNRECORDABLE
        return not any(finding.kind in blocking_kinds for finding in self.findings)

    @property
    def is_improved(self) -> bool:
        """Whether it passes, with a metric that is better by more than its tolerance."""
        return not self.findings and any(change.verdict == "better" for change in self.changes)


def assess_result(
    baseline: Result | None,
    result: Result,
    metrics: Mapping[str, Metric],
    *,
    tolerances: Mapping[str, Any] | None = None,
    limits: Mapping[str, float] | None = None,
    gated_before: Collection[str] = (),
    exact: bool = False,
) -> Assessment:
    """Check `result` against `limits`, and against `baseline` if there is one.

    `tolerances` are those that the user stated. `gated_before` are the metrics that the baseline's run gated.
    With `exact`, any difference from the baseline's stored measures is a finding.
    """
    stated = tolerances or {}
    thresholds = _Thresholds(metrics, stated, apply_default_tolerances(stated, result, metrics))
    if baseline and is_comparable(baseline, result):
        assessment = _compare_with_baseline(baseline, result, thresholds, gated_before)
        assessment = replace(assessment, changed_queries=count_changed_queries(baseline, result))
    elif baseline:
        message = "the library or the protocol has changed since the baseline was made, or a classifier's classes"
        assessment = Assessment(thresholds.in_force, findings=(Finding(FindingKind.INCOMPARABLE, message),))
    else:
        subset_count = 1 + len(_select_gated_subsets(result, result))
        tests = RepeatTests.from_results(result, result, thresholds.gated_metrics, subset_count)
        assessment = Assessment(thresholds.in_force, notes=tuple(tests.describe_power(thresholds.gated_metrics)))
    findings = [*_check_thresholds(result, thresholds, limits or {}), *assessment.findings]
    if chance_message := check_repeats_at_chance(result):
        findings.append(Finding(FindingKind.UNRECORDABLE, chance_message))
    if exact and assessment.baseline:
        findings += _check_identical(assessment.baseline, result, metrics)
    return replace(assessment, findings=tuple(findings))


class _Thresholds(NamedTuple):
    """The metrics' definitions, the tolerances that the user stated, and those together with the defaults."""

    metrics: Mapping[str, Metric]
    stated: Mapping[str, Any]
    in_force: Mapping[str, Any]

    @property
    def gated_metrics(self) -> list[str]:
        return list_gated_metrics(self.in_force)

    def get_tolerance(self, name: str) -> Tolerance | None:
        """Return a metric's tolerance, or None if it isn't gated or its entry in TOLERANCE_RULES applies instead."""
        has_rule = name in TOLERANCE_RULES and name not in self.stated
        return None if has_rule else Tolerance.from_setting(name, self.in_force.get(name))

    def get_default_if_not_loosened(self, name: str, baseline: Result) -> Tolerance | None:
        """Return the metric's default tolerance if the one in force is at least as strict, and otherwise None."""
        tolerance, default = self.get_tolerance(name), Tolerance.from_setting(name, self.metrics[name].tolerance)
        scale = name, baseline.metrics.get(name) or 0, baseline.metrics["queries"]
        is_strict = tolerance and default and tolerance.get_allowance(*scale) <= default.get_allowance(*scale)
        return default if is_strict else None

    def get_subset_tolerance(self, name: str, baseline: Result, subset: Result) -> Tolerance | None:
        """Return the tolerance for `subset` of `baseline`. One that is stricter than the default stays so there."""
        # The standard error of a mean grows with the inverse square root of the query count.
        factor = math.sqrt(baseline.metrics["queries"] / len(subset.columns["id"]))
        candidates = filter(None, [self.get_tolerance(name), self.get_default_if_not_loosened(name, baseline)])
        return min(
            (candidate.scale_percentage(factor) for candidate in candidates),
            key=lambda tolerance: tolerance.get_allowance(name, subset.metrics[name], subset.metrics["queries"]),
            default=None,
        )


def _check_thresholds(result: Result, thresholds: _Thresholds, limits: Mapping[str, float]) -> Iterator[Finding]:
    """Check what needs no baseline: the limits, and thresholds that can never fail."""
    for name in dict.fromkeys([*thresholds.gated_metrics, *limits]):
        # A limit on a protocol's own metric may cover other protocols too.
        is_required = name in (*result.metrics, *COST_METRICS) or (
            name in limits and thresholds.metrics[name].applies_to_all_protocols
        )
        if is_required and result.get_value(name) is None:
            hint = (
                "Measure it here, on one machine and without a cache"
                if name in COST_METRICS
                else "Use a method that measures it"
            )
            message = f"{name} is gated but has no value. {hint}, or turn its threshold off"
            yield Finding(FindingKind.INVALID_THRESHOLD, message)
        try:
            if name in limits:
                validate_limit_can_fail(limits[name], thresholds.metrics[name], result.columns)
            if tolerance := thresholds.get_tolerance(name):
                tolerance.validate_can_fail(thresholds.metrics[name], result.columns)
        except FoldbenchError as error:
            yield Finding(FindingKind.INVALID_THRESHOLD, str(error))
    for name, limit in limits.items():
        value = result.get_value(name)
        if value is not None and _is_past_allowance(thresholds.metrics[name].compute_worsening(limit, value), 0, limit):
            text = format_distinct_values(name, value, type(value)(limit))[0]
            message = f"{get_metric_label(name)} {text} is past its limit of {limit}, so no update can record it"
            yield Finding(FindingKind.LIMIT, message)


def _compare_with_baseline(
    baseline: Result, result: Result, thresholds: _Thresholds, gated_before: Collection[str]
) -> Assessment:
    """Check each gated metric against a comparable baseline, on all queries and on the unseen ones."""
    metric_changes = compute_changes(
        baseline, result, [*HEADLINE_METRICS, *thresholds.gated_metrics], thresholds.metrics
    )
    old_column, new_column = (side.facts.get("ranked_by") for side in (baseline, result))
    if old_column and new_column and old_column != new_column:
        message = f"it is ranked by {new_column}, and its baseline by {old_column}. Set `score` to rank both alike"
        finding = Finding(FindingKind.INCOMPARABLE, message)
        return Assessment(thresholds.in_force, baseline, tuple(metric_changes), (finding,))

    findings = list(_check_training_set(baseline, result))
    # A model can gain on its training set and so hide a loss on the other queries. Those are gated separately.
    masks = _select_gated_subsets(baseline, result)
    tests = RepeatTests.from_results(baseline, result, thresholds.gated_metrics, 1 + len(masks))
    # A looser tolerance than the default disables a rule; a stricter one must not.
    rules = [r for r in QUERY_RULES if all(thresholds.get_default_if_not_loosened(n, baseline) for n in r.metrics)]
    checks = {
        change.metric: _check_change(change, thresholds.get_tolerance(change.metric), tests, thresholds, rules)
        for change in metric_changes
    }
    all_checks = list(checks.values())
    for mask in masks:
        before, now = (side.select_queries(mask, thresholds.metrics) for side in (baseline, result))
        findings += _check_unseen_values(baseline, before, now, thresholds)
        subset_tests = RepeatTests.from_results(before, now, thresholds.gated_metrics, 1 + len(masks))
        passed = [name for name, check in checks.items() if check.verdict != "worse"]
        for change in compute_changes(before, now, passed, thresholds.metrics):
            tolerance = thresholds.get_subset_tolerance(change.metric, baseline, before)
            check = _check_change(change, tolerance, subset_tests, thresholds, rules)
            all_checks.append(check.add_prefix(f"among the {mask.sum()} queries of unseen superfamilies, "))
            if check.verdict == "worse":
                checks[change.metric] = check
    findings += [finding for check in all_checks for finding in check.findings]
    if not findings and check_repeats_at_chance(result) and not check_repeats_at_chance(baseline):
        findings.append(Finding(FindingKind.REGRESSION, "a repeat ranks at chance, unlike those of the baseline"))
    findings += _check_missing_metrics(baseline, result, thresholds, gated_before)

    judged_changes = tuple(replace(change, verdict=checks[change.metric].verdict) for change in metric_changes)
    warnings = [warning for check in all_checks for warning in check.warnings]
    warnings += describe_disabled_rules(baseline, result)
    if checks["adjusted_rank"].verdict == "better":
        warnings += describe_rank_gain(baseline, result)
    if not findings:
        warnings += describe_unanswered_queries(baseline, result)
    notes = tests.describe_power(thresholds.gated_metrics)
    if added := [name for name in result.metrics if name not in baseline.metrics]:
        notes.append(f"an update would add {format_names(added, 8)} to its baseline")
    return Assessment(thresholds.in_force, baseline, judged_changes, tuple(findings), tuple(notes), tuple(warnings))


def _select_gated_subsets(baseline: Result, result: Result) -> list[Array]:
    """Return the distinct `unseen_subset` of both results, so that a smaller training set can't dilute a loss."""
    masks = [side.unseen_subset for side in (baseline, result)]
    return list({mask.tobytes(): mask for mask in masks if mask is not None}.values())


class _ChangeCheck(NamedTuple):
    """What the checks of one metric found."""

    verdict: Literal["worse", "same", "better"] = "same"
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()

    def add_prefix(self, prefix: str) -> _ChangeCheck:
        findings = tuple(Finding(finding.kind, prefix + finding.message) for finding in self.findings)
        return _ChangeCheck(self.verdict, findings, tuple(prefix + warning for warning in self.warnings))


def _check_change(
    change: Change, tolerance: Tolerance | None, tests: RepeatTests, thresholds: _Thresholds, rules: list[QueryRule]
) -> _ChangeCheck:
    """Check one metric's mean against `tolerance`, then those of `rules` that are its own, then its worst repeat."""
    name, baseline, result = change.metric, tests.baseline, tests.result
    if name not in thresholds.gated_metrics:
        return _ChangeCheck()
    metric, margin = thresholds.metrics[name], tests.get_mean_margin(name)
    allowance = tolerance.get_allowance(name, change.before, baseline.metrics["queries"]) if tolerance else math.inf

    def describe_excess(run: Result, change: Change, shown_margin: float) -> str | None:
        """Return a message if `run`, the result or one repeat, is past the tolerance or the rule that replaces it."""
        if not tolerance:
            return TOLERANCE_RULES[name].check(baseline, run)
        is_worse = _is_past_allowance(metric.compute_worsening(change.before, change.now), allowance, change.before)
        return _describe_change(change, tolerance, shown_margin) if is_worse else None

    def check_worst_repeat() -> str | None:
        if (index := tests.find_outlier(metric)) is None:
            return None
        run = result.runs[index]
        excess = describe_excess(run, Change(name, change.before, run.get_value(name)), tests.get_outlier_margin(name))
        return excess and f"with foldbench_repeat={index}, {excess}"

    loss = metric.compute_worsening(change.before, change.now)
    check = _ChangeCheck("better" if _is_past_allowance(-loss, max(allowance, margin), change.before) else "same")
    excess = describe_excess(result, change, margin)
    if excess and margin and abs(loss) <= margin:
        check, excess = _check_insignificant_loss(excess, baseline, result), None
    own_rules = [rule for rule in rules if rule.metrics[0] == name]
    failure = excess or (own_rules and check_query_rules(own_rules, baseline, result)) or check_worst_repeat()
    return _ChangeCheck("worse", (*check.findings, Finding(FindingKind.REGRESSION, failure))) if failure else check


def _check_insignificant_loss(excess: str, baseline: Result, result: Result) -> _ChangeCheck:
    """Let the spread excuse a loss only if both sides have repeats. The test of a single run has too little power."""
    if baseline.repeats and result.repeats:
        return _ChangeCheck(warnings=(f"not significant, given the repeats' spread: {excess}",))
    cause = "the baseline is one run. Record it with repeats too"
    if baseline.repeats:
        cause = "this is one run, and the baseline has repeats. Run it with `repeats` too, or update the baseline"
    return _ChangeCheck(findings=(Finding(FindingKind.INCOMPARABLE, f"{excess}, but {cause}"),))


def _check_identical(baseline: Result, result: Result, metrics: Mapping[str, Metric]) -> Iterator[Finding]:
    """Fail on any changed query, or else on a changed metric that pools all pairs."""
    changed_ids = result.by_id["id"][find_changed_queries(baseline, result)].tolist()
    pooled = [name for name in result.metrics if name in metrics and not metrics[name].per_query]
    changed_metrics = [name for name in pooled if baseline.metrics.get(name) not in (None, result.metrics[name])]
    if changed_ids:
        counts = f"{len(changed_ids)} of {result.metrics['queries']} queries"
        yield Finding(
            FindingKind.CHANGED, f"exact mode: {counts} differ from the baseline: {format_names(changed_ids)}"
        )
    elif changed_metrics:
        yield Finding(FindingKind.CHANGED, f"exact mode: no query changed, but {format_names(changed_metrics)} did")


def _check_training_set(baseline: Result, result: Result) -> Iterator[Finding]:
    """Fail if queries that the baseline gated as unseen are no longer declared unseen."""
    was_unseen, is_unseen = baseline.unseen_mask, result.unseen_mask
    if lost_count := (was_unseen & ~is_unseen).sum():
        has_training_set = "training_distance" in result.columns
        cause = f"`trained_on` now covers {lost_count} of them" if has_training_set else "this run has no `trained_on`"
        yield Finding(
            FindingKind.INCOMPARABLE,
            f"the baseline gates {was_unseen.sum()} queries of unseen superfamilies, but {cause}. "
            "Restore `trained_on`, or update the baseline if the training set has changed",
        )


def _check_unseen_values(
    baseline: Result, old_subset: Result, new_subset: Result, thresholds: _Thresholds
) -> Iterator[Finding]:
    """Fail if the baseline has a gated metric for all queries, but lacks the fields to compute it for a subset."""
    for name in thresholds.gated_metrics:
        if None not in (baseline.get_value(name), new_subset.get_value(name)) and old_subset.get_value(name) is None:
            yield Finding(
                FindingKind.INCOMPARABLE,
                f"{name} can't be checked on the unseen queries: it reads a field, such as top_z, that baselines don't "
                'store. Set its tolerance to "off" and give it a limit, or compare two reports',
            )


def _check_missing_metrics(
    baseline: Result, result: Result, thresholds: _Thresholds, gated_before: Collection[str]
) -> Iterator[Finding]:
    """Fail if one side lacks a gated metric, which would otherwise go unchecked."""
    expected = dict.fromkeys(
        [*gated_before, *list_gated_metrics(apply_default_tolerances(thresholds.stated, baseline, thresholds.metrics))]
    )
    lost = [name for name in expected if baseline.get_value(name) is not None and result.get_value(name) is None]
    if lost := [name for name in lost if thresholds.stated.get(name) != OFF]:
        yield Finding(
            FindingKind.INCOMPARABLE,
            f"the baseline gates {', '.join(lost)}, which this run lacks. Is a plugin or a column of E-values missing?",
        )
    # A default that a release adds must not fail the baselines of earlier releases.
    required = [name for name in thresholds.gated_metrics if name in thresholds.stated or name not in BUILT_IN_METRICS]
    if missing := [name for name in required if baseline.get_value(name) is None]:
        hint = (
            ". Baselines hold no cost: give it a limit, or compare two reports"
            if set(missing) & set(COST_METRICS)
            else ""
        )
        message = f"the baseline has no value for the gated metric {', '.join(missing)}{hint}"
        yield Finding(FindingKind.INCOMPARABLE, message)


def _is_past_allowance(amount: float, allowance: float, scale: float) -> bool:
    """Return `amount > allowance`, ignoring the rounding error of values of magnitude `scale`. True for NaN."""
    return not amount <= allowance + 2e-15 * (abs(scale) + allowance)


def _describe_change(change: Change, tolerance: Tolerance, margin: float) -> str:
    """Return the failure message for a change that is past `tolerance` and the repeats' `margin`."""
    before, now = format_distinct_values(change.metric, change.before, change.now)
    details = [format_difference(change)]
    if change.before and not is_relative(change) and change.metric != "unanswered":
        details.append(format_percent_change((change.now - change.before) / abs(change.before)))
    details.append(f"tolerance {tolerance.to_setting()}")
    if margin:
        details.append(f"the repeats' spread explains {format_value(change.metric, margin)}")
    interval = f"; 95% interval {format_difference_interval(change)}" if change.interval else ""
    return f"{get_metric_label(change.metric)} went from {before} to {now} ({', '.join(details)}{interval})"
