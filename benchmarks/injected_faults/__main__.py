"""Measure which faults the default checks catch. docs/gate.md has the figures and the method.

python -m benchmarks.injected_faults [LIBRARY] [--seed N] [--list]

Needs MMseqs2 and DIAMOND on PATH. Exits 1 if the gate misses one of the targets that it prints.
"""

import argparse
import sys
from typing import NamedTuple

import numpy as np
from loky import ProcessPoolExecutor
from tabulate import tabulate

import pytest_foldbench as foldbench
from pytest_foldbench.core.metrics import BUILT_IN_METRICS
from pytest_foldbench.gate.assessment import FindingKind, assess_result

from .changes import HEAVY_NOISE
from .retraining import simulate_retraining
from .trials import KINDS

# For each library, the faults of search programs that must fail there.
REQUIRED_FAULTS = {
    "scope1500": [
        ("MMseqs2", "divided by a million"),
        ("MMseqs2", "100 times too large"),
        ("MMseqs2", "scaled for each query"),
        ("MMseqs2", "--gap-open 20 --gap-extend 2"),
        ("DIAMOND", "scaled for each query"),
        ("DIAMOND", "-k 2"),
    ],
    "scope-deep": [("MMseqs2", "--max-accept 20")],
}
# Slightly looser than the defaults, which disables the rules on single queries.
MEANS_ONLY = {"adjusted_rank": "1.000001%", **dict.fromkeys(["top_hits", "sensitivity", "found_e0.001"], "3.000001%")}


class TrialOutcome(NamedTuple):
    kind: str
    method: str
    family: str
    name: str
    is_fault: bool
    has_no_effect: bool
    costs_ten_top_hits: bool
    fails: bool
    fails_on_means: bool
    fails_in_exact_mode: bool


def run_trials(kind, library_name, seed):
    random, outcomes = np.random.default_rng([seed, list(KINDS).index(kind)]), []
    for trial in KINDS[kind](foldbench.Library.load(library_name), random):
        findings = assess_result(trial.baseline, trial.result, BUILT_IN_METRICS, exact=True).findings
        outcome = TrialOutcome(
            kind=kind,
            method=trial.method,
            family=trial.family,
            name=trial.name,
            is_fault=trial.is_fault,
            has_no_effect=trial.has_no_effect,
            costs_ten_top_hits=trial.costs_ten_top_hits,
            fails=any(finding.kind is not FindingKind.CHANGED for finding in findings),
            fails_on_means=bool(
                assess_result(trial.baseline, trial.result, BUILT_IN_METRICS, tolerances=MEANS_ONLY).findings
            ),
            fails_in_exact_mode=bool(findings),
        )
        outcomes.append(outcome)
    return outcomes


def format_count(outcomes, attribute="fails"):
    return f"{sum(getattr(outcome, attribute) for outcome in outcomes)} of {len(outcomes)}" if outcomes else ""


def format_table(title, outcomes):
    """Return a table with a row for each family of changes, and a column for each kind of method."""

    def format_row(name, members):
        return [name, *(format_count([o for o in members if o.kind == kind]) for kind in KINDS), format_count(members)]

    families = dict.fromkeys(outcome.family for outcome in outcomes)
    rows = [format_row(family, [o for o in outcomes if o.family == family]) for family in families]
    return tabulate([*rows, format_row("all", outcomes)], [title, *KINDS, "all"], tablefmt="github")


def check_targets(library_name, faults, harmless, rates):
    """Yield each target with whether it is met."""
    detection_rate = np.mean([outcome.fails for outcome in faults])
    yield f"at least 87% of the faults fail: {detection_rate:.1%}", detection_rate >= 0.87
    yield "at least 200 harmless changes were tried", len(harmless) >= 200
    yield "at most 1% of them fail", np.mean([outcome.fails for outcome in harmless]) <= 0.01
    costly = [outcome for outcome in faults if outcome.costs_ten_top_hits]
    yield f"what costs ten top hits and helps no query fails: {format_count(costly)}", all(o.fails for o in costly)
    deterministic = [outcome for outcome in faults if outcome.kind != "retrained model"]
    yield (
        f"exact mode fails every fault of a deterministic method: {format_count(deterministic, 'fails_in_exact_mode')}",
        all(outcome.fails_in_exact_mode for outcome in deterministic),
    )
    failed = {(outcome.method, outcome.name) for outcome in faults if outcome.fails}
    for method, name in REQUIRED_FAULTS[library_name]:
        yield f"{method} fails with: {name}", (method, name) in failed
    if library_name == "scope1500":
        reruns = [outcome for outcome in harmless if outcome.family in ("flags", "shuffled rows")]
        yield "-e 100, -e 10, two threads and shuffled rows pass", not any(outcome.fails for outcome in reruns)
    yield f"at most 2% of retrainings fail: {rates.false_alarm_rate:.1%}", rates.false_alarm_rate <= 0.02
    is_sensitive = rates.detection_rate >= 0.8
    yield f"at least 80% fail after a loss of {rates.loss:.1f} SD: {rates.detection_rate:.1%}", is_sensitive


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", nargs="?", default="scope1500", choices=REQUIRED_FAULTS)
    parser.add_argument("--seed", type=int, default=21, help="no rule was tuned on the default")
    parser.add_argument("--list", action="store_true", help="name each missed fault and each false alarm")
    args = parser.parse_args()

    with ProcessPoolExecutor(2, env={"OPENBLAS_NUM_THREADS": "1"}) as pool:
        # The last kinds are the slowest, so they start first.
        jobs = [pool.submit(run_trials, kind, args.library, args.seed) for kind in reversed(KINDS)]
        library, random = foldbench.Library.load(args.library), np.random.default_rng(args.seed)
        rates = pool.submit(simulate_retraining, library, random, model_count=60, draw_count=1000)
    outcomes = [outcome for job in reversed(jobs) for outcome in job.result()]

    faults = [o for o in outcomes if o.is_fault and not o.has_no_effect]
    harmless = [o for o in outcomes if not o.is_fault and o.family != HEAVY_NOISE]
    heavy = [o for o in outcomes if o.family == HEAVY_NOISE]
    print(format_table("faults caught", faults), format_table("false alarms", harmless), sep="\n\n", end="\n\n")
    print(f"Under heavy noise, {format_count(heavy)} fail, and {format_count(heavy, 'fails_on_means')} on a mean.")
    print(f"Without the rules on single queries, {format_count(faults, 'fails_on_means')} faults would be caught.")
    print(f"{sum(o.is_fault and o.has_no_effect for o in outcomes)} more altered no query's measures, and don't count.")
    print(f"{sum(not outcome.has_no_effect for outcome in harmless)} of the harmless changes altered some.\n")
    for outcome in [*faults, *harmless] if args.list else []:
        if outcome.fails != outcome.is_fault:
            print("missed:" if outcome.is_fault else "false alarm:", outcome.method, outcome.family, outcome.name)
    targets = dict(check_targets(args.library, faults, harmless, rates.result()))
    for target, is_met in targets.items():
        print("met:    " if is_met else "NOT MET:", target)
    return not all(targets.values())


if __name__ == "__main__":
    sys.exit(main())
