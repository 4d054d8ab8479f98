"""A report: the outcomes of one run, and the files it can be saved as."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import combinations, groupby, product
from pathlib import Path
from typing import Any

from ..core.exceptions import FoldbenchError
from ..core.metrics import BUILT_IN_METRICS, HEADLINE_METRICS
from ..core.result import Result
from ..gate.changes import Contrast, compute_changes, is_comparable
from ..gate.outcome import Outcome
from ..gate.thresholds import list_gated_metrics
from ..io.outputs import validate_output_paths, validate_suffix, write_files_atomically
from ..io.storage.writer import encode_report
from .leaderboard import choose_sort_metric, get_sort_key, has_unequal_reporting

# For each suffix but .json, the module whose `render_report` produces the file. They are imported on demand.
_RENDERER_MODULES = {".md": "markdown", ".html": "html", ".tsv": "tsv"}
# With more methods, each is compared with the best one only.
_MAX_METHODS_FOR_ALL_PAIRS = 8


@dataclass
class Section:
    """The outcomes on one library under one protocol, the best first."""

    library: str
    protocol: str
    outcomes: list[Outcome]
    # Results of known methods by name. They are shown, but neither gated nor stored.
    references: dict[str, Result] = field(default_factory=dict)

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """Each method against each better one."""
        rows = [(outcome, outcome.result) for outcome in self.outcomes if outcome.result]
        pairs = combinations(rows, 2) if len(rows) <= _MAX_METHODS_FOR_ALL_PAIRS else product(rows[:1], rows[1:])
        contrasts = []
        for (better, better_result), (outcome, result) in pairs:
            names = [*HEADLINE_METRICS, *list_gated_metrics(outcome.in_force)]
            changes = compute_changes(better_result, result, names, outcome.metric_definitions)
            contrasts.append(Contrast(outcome.method, better.method, self.library, self.protocol, changes))
        return contrasts

    @cached_property
    def sort_metric(self) -> str:
        """Adjusted rank, unless it misleads or a published reference lacks it."""
        results = [*self.results, *self.references.values()]
        return choose_sort_metric(
            results, ["sensitivity" if has_unequal_reporting(results) else "adjusted_rank", "top_hits"]
        )

    def get_sort_key(self, result: Result | None) -> float:
        return get_sort_key(result, self.sort_metric, BUILT_IN_METRICS[self.sort_metric])

    @property
    def results(self) -> list[Result]:
        return [outcome.result for outcome in self.outcomes if outcome.result]

    @property
    def title(self) -> str:
        queries = f", {self.results[0].metrics['queries']} queries" if self.results else ""
        return f"{self.library}, {self.protocol}{queries}"


@dataclass
class Report:
    """The outcomes of one run or comparison."""

    outcomes: list[Outcome]
    # Errors that concern the entire run.
    problems: list[str] = field(default_factory=list)
    # The baselines that a partial run did not reach, relative to the baseline directory.
    not_reached: list[str] = field(default_factory=list)
    # The baseline directory of a pytest run, relative to the rootdir, for `foldbench accept`.
    baselines: str | None = None
    references: list[tuple[str, Result]] = field(default_factory=list)

    def __post_init__(self) -> None:
        def get_order(outcome: Outcome) -> tuple[str, str, float, str]:
            rank = get_sort_key(outcome.result, "adjusted_rank", BUILT_IN_METRICS["adjusted_rank"])
            return outcome.library, outcome.protocol, rank, outcome.method

        self.outcomes = sorted(self.outcomes, key=get_order)

    @property
    def failed(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.failures]

    @property
    def has_failed(self) -> bool:
        return bool(self.failed or self.problems)

    @property
    def verdict(self) -> str:
        """The first line of a report, such as "Failed: 1 of 3 results"."""
        total = f"{len(self.outcomes)} result{'' if len(self.outcomes) == 1 else 's'}"
        if self.has_failed:
            return f"Failed: {len(self.failed)} of {total}" if self.failed else "Failed"
        statuses = {outcome.status for outcome in self.outcomes} - {"skipped"}
        word = {"measured": "Measured", "updated": "Updated"}.get(min(statuses)) if len(statuses) == 1 else None
        return f"{word or 'Passed'}: {total}"

    @cached_property
    def sections(self) -> list[Section]:
        """A section for each set of comparable results."""
        sections = []
        for (library, protocol), group in groupby(self.outcomes, lambda outcome: outcome.key[:2]):
            # A classifier ranks other targets than the library's, so it gets a separate section.
            by_fingerprint: dict[str, list[Outcome]] = {}
            for outcome in group:
                fingerprint = outcome.result.fingerprint if outcome.result else next(iter(by_fingerprint), "")
                by_fingerprint.setdefault(fingerprint, []).append(outcome)
            sections += [self._build_section(library, protocol, outcomes) for outcomes in by_fingerprint.values()]
        return sections

    def write_files(self, paths: Iterable[Path]) -> None:
        write_files_atomically({path: self._render_file(path.suffix.lower()) for path in paths})

    def _render_file(self, suffix: str) -> Any:
        """Return the text or bytes of the file with this suffix."""
        if suffix == ".json":
            contrasts = [contrast for section in self.sections for contrast in section.contrasts]
            return encode_report(self.outcomes, contrasts, self.problems, self.not_reached, self.baselines)
        return import_module(f".{_RENDERER_MODULES[suffix]}", __package__).render_report(self)

    def _build_section(self, library: str, protocol: str, outcomes: list[Outcome]) -> Section:
        section = Section(library, protocol, outcomes)
        for name, reference in self.references:
            if section.results and is_comparable(section.results[0], reference):
                section.references[name] = reference
        section.outcomes = sorted(outcomes, key=lambda outcome: section.get_sort_key(outcome.result))
        return section


def validate_report_paths(paths: Collection[Path], baseline_directory: Path | None = None) -> None:
    """Raise if a report can't be written. Call it before any method runs, so that a long run keeps its report."""
    validate_output_paths(paths, baseline_directory=baseline_directory)
    for path in paths:
        suffix = validate_suffix(path, (".json", *_RENDERER_MODULES))
        if path.is_dir() or not next(parent for parent in path.absolute().parents if parent.exists()).is_dir():
            raise FoldbenchError(f"the report {path} can't be a file there: it is a directory, or its parent is a file")
        if suffix == ".html" and not (find_spec("jinja2") and find_spec("vl_convert")):
            raise FoldbenchError(f'the report {path} needs an extra: pip install "pytest-foldbench[html]"')
