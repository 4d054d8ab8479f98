"""A benchmark case: one method, with its parameters, on one library. Each is one pytest item."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

import pytest

from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import quote_value
from ..core.metrics import COST_METRICS, Metric
from ..core.protocols import Protocol
from ..core.result import Result
from ..core.subsets import validate_same_scheme
from ..gate.decision import Facts
from ..gate.outcome import Entry
from ..gate.thresholds import OFF, MetricScope, ThresholdResolver, list_gated_metrics
from ..registry import get_active_registry
from .method import Method
from .settings import LazyLibrary, Settings


def get_libraries(method: Method, settings: Settings) -> list[LazyLibrary]:
    """Return all the libraries of a method, before `--foldbench-library` selects among those that it lists itself."""
    own = [settings.selection.resolve_library(spec, method.file.parent) for spec in method.libraries or []]
    return list(dict.fromkeys(own)) or settings.selection.project_libraries


def get_protocol_name(protocol: str | Protocol) -> str:
    return protocol.name if isinstance(protocol, Protocol) else str(protocol)


def _list_metric_scopes(
    libraries: Iterable[str], protocols: Iterable[Protocol], metrics: Mapping[str, Metric]
) -> list[MetricScope]:
    """Return each library and protocol with the names of the metrics that are measured there."""
    measured = {
        protocol.name: [metric.name for metric in metrics.values() if metric.applies(protocol)]
        for protocol in protocols
    }
    return [(library, protocol, names) for library in libraries for protocol, names in measured.items()]


@dataclass(eq=False)
class BenchmarkCase:
    """The declaration behind one pytest item, and the facts that its run has recorded."""

    method: Method
    # The method's name with its parameters' ids.
    name: str
    library: LazyLibrary
    settings: Settings
    defined_in: str
    # Why it can't run, if collection found a reason.
    collection_error: str | None = None
    # Other libraries of the run that have this one's name.
    same_name_libraries: list[LazyLibrary] = field(default_factory=list)
    # What is known so far, for each protocol that runs.
    facts: list[Facts] = field(default_factory=list)
    # For each of its baseline files that is missing, the stale ones that may be its own under an earlier name.
    rename_candidates: dict[Path, list[Path]] = field(default_factory=dict)

    @property
    def declared_protocols(self) -> list[str | Protocol]:
        """The method's own protocols or else the project's, without duplicates."""
        protocols = (
            self.method.protocols or self.settings.selection.option_protocols or self.settings.selection.ini_protocols
        )
        return [protocol for index, protocol in enumerate(protocols) if protocol not in protocols[:index]]

    @property
    def protocols(self) -> list[str | Protocol]:
        """Those of `declared_protocols` that `--foldbench-protocol` selects."""
        selected = self.settings.selection.option_protocols
        return [
            protocol for protocol in self.declared_protocols if not selected or get_protocol_name(protocol) in selected
        ]

    @property
    def is_selected(self) -> bool:
        """Whether `--foldbench-library` and `--foldbench-protocol` leave it anything to run."""
        selected = self.settings.selection.option_libraries
        is_named = any(library is self.library or library.text == self.library.name for library in selected)
        return bool(self.protocols) and (is_named or not selected)

    @property
    def is_exact(self) -> bool:
        return self.settings.is_exact if self.method.exact is None else self.method.exact

    @property
    def training_set(self) -> Library | None:
        """The library that `trained_on` names, if any."""
        spec = self.method.trained_on
        if not isinstance(spec, str | os.PathLike | Library | None):
            raise FoldbenchError(f"`trained_on` must be a library, or its name or path, not {quote_value(spec)}")
        return (
            None
            if spec is None
            else self.settings.selection.resolve_library(spec, self.method.file.parent).training_set
        )

    def create_entries(self) -> list[Entry]:
        """Return an entry for each protocol that runs, without thresholds or a result."""
        return [
            Entry(self.name, self.library.name, name, defined_in=self.defined_in, optional=self.method.optional is True)
            for name in map(get_protocol_name, self.protocols)
        ]

    def list_baseline_paths(self) -> list[Path]:
        """Return the method's baseline files in a run with the ini file's lists, as well as in this run."""
        selection = self.settings.selection
        libraries = [self.library, *(() if self.method.libraries else selection.ini_libraries)]
        protocols = [*self.declared_protocols, *(() if self.method.protocols else selection.ini_protocols)]
        pairs = product(libraries, map(get_protocol_name, protocols))
        return [self.settings.baselines.get_path(library.name, protocol, self.name) for library, protocol in pairs]

    def create_validated_entries(self) -> list[Entry]:
        """Raise if the method's declaration is invalid, and otherwise return its entries with their thresholds."""
        method, settings = self.method, self.settings
        if self.collection_error:
            raise FoldbenchError(self.collection_error)
        if method.repeats is not None and (type(method.repeats) is not int or method.repeats < 1):
            raise FoldbenchError(f"`repeats` must be an integer >= 1, got {quote_value(method.repeats)}")
        for name, value in (("exact", method.exact), ("optional", method.optional)):
            if not isinstance(value, bool | None):
                raise FoldbenchError(f"`{name}` must be True or False, got {quote_value(value)}")
        if self.is_exact and method.repeats is not None:
            fix = "Remove `exact`" if method.exact else "Set exact=False for this method, to override foldbench_exact"
            raise FoldbenchError(f"`exact` is for deterministic methods, and can't be combined with `repeats`. {fix}")
        for other in self.same_name_libraries:
            if (other.name, other.library.digest) != (self.library.name, self.library.library.digest):
                raise FoldbenchError(
                    f"the libraries {self.library.text} and {other.text} differ but are both named "
                    f"{other.name!r}. Rename one, or set its `name` in a TOML file"
                )
        if (training := self.training_set) is not None:
            validate_same_scheme(self.library.library, training)
        protocols = list(map(get_active_registry().get_protocol, self.declared_protocols))
        if len({protocol.name.casefold() for protocol in protocols}) < len(protocols):
            raise FoldbenchError("two of its protocols have one name. Rename one")
        resolver = self._create_resolver()
        self._validate_thresholds(resolver, protocols)
        entries = []
        for entry in self.create_entries():
            tolerances = resolver.resolve_tolerances([settings.tolerances, method.tolerances], *entry.key[:2])
            limits = resolver.resolve_limits(method.limits, *entry.key[:2])
            if costs := [name for name in list_gated_metrics(tolerances) if name in COST_METRICS]:
                raise FoldbenchError(
                    f"a tolerance on {costs[0]} needs it in the baseline, which holds no cost. Give it a limit, "
                    "or use the tolerance in `foldbench compare` on two reports"
                )
            entries.append(replace(entry, tolerances=tolerances, limits=limits))
        return entries

    def validate_gated_metrics(self, results: list[Result]) -> None:
        """Raise if the method's own thresholds name a metric that `results` lack, as without E-values."""
        registry, resolver = get_active_registry(), self._create_resolver()
        for result, protocol in zip(results, map(registry.get_protocol, self.protocols), strict=True):
            tolerances = resolver.resolve_tolerances([self.method.tolerances], result.library, result.protocol)
            limits = resolver.resolve_limits(self.method.limits, result.library, result.protocol)
            for name in [*list_gated_metrics(tolerances), *limits]:
                if registry.metrics[name].applies(protocol) and name not in (*result.metrics, *COST_METRICS):
                    kind = "limit" if name in limits else "tolerance"
                    raise FoldbenchError(
                        f"it has a {kind} for {name}, which it lacks. If its scores are E-values, pass "
                        f"evalues=True; otherwise remove the {kind}"
                    )

    def _validate_thresholds(self, resolver: ThresholdResolver, protocols: list[Protocol]) -> None:
        """Raise for a key of `tolerances` or `limits` that can match nothing, or a limit that matches too much."""
        method = self.method
        if not isinstance(method.tolerances, Mapping) or not isinstance(method.limits, Mapping):
            raise FoldbenchError('`tolerances` and `limits` must be dictionaries, such as {"top_hits": 5}')
        libraries = [library.name for library in get_libraries(method, self.settings)]
        resolver.validate_limit_scopes(method.limits, _list_metric_scopes(libraries, protocols, resolver.metrics))
        # Without lists of its own, the method may get another library or protocol in another run.
        possible = _list_metric_scopes(
            libraries if method.libraries else resolver.libraries,
            protocols if method.protocols else get_active_registry().protocols.values(),
            resolver.metrics,
        )
        for thresholds in (method.tolerances, method.limits):
            resolver.validate_keys_match(thresholds, possible)
        if not (method.protocols or self.settings.selection.option_protocols):
            scopes = _list_metric_scopes(resolver.libraries, protocols, resolver.metrics)
            for thresholds in (method.tolerances, method.limits):
                unscoped = {key: value for key, value in thresholds.items() if str(key).count(":") < 2 and value != OFF}
                resolver.validate_keys_match(unscoped, scopes)

    def _create_resolver(self) -> ThresholdResolver:
        """A threshold's key may name any library or protocol of the project, since it may be for another method."""
        settings = self.settings
        stored = settings.baseline_keys
        return ThresholdResolver(
            {*get_active_registry().libraries, *settings.selection.library_names, *(names[0] for names in stored)},
            {
                *get_active_registry().protocols,
                *map(get_protocol_name, self.declared_protocols),
                *settings.selection.method_protocols,
                *(names[1] for names in stored),
            },
            get_active_registry().metrics,
        )


CASE = pytest.StashKey[BenchmarkCase]()
