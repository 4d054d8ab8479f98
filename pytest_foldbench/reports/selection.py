"""Selecting, from stored reports and baselines, the results that one table or figure shows."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..core.exceptions import FoldbenchError, make_unknown_name_error
from ..core.messages import format_duplicates, format_names, quote_value
from ..core.result import Result
from ..datasets.references import list_references, load_reference_results
from ..gate.changes import is_comparable
from ..gate.outcome import Entry
from ..io.storage.result_sets import ResultSet, load_result_sets


class LabeledResult(NamedTuple):
    label: str
    # Determines the color. Unlike the label, it doesn't change with `--method NAME=LABEL`.
    style_key: str
    result: Result


@dataclass
class Selection:
    """The results that `select_results` chose, all of one library and protocol."""

    # Source name, in the order given, to method name to result.
    results_by_source: dict[str, dict[str, Result]]
    # Method name to display label, for the selected methods in order.
    labels: dict[str, str]
    # Includes the methods that are not selected, so that colors don't depend on the selection.
    all_methods: set[str]
    notes: list[str]
    # Reference results by display label.
    references: dict[str, Result] = field(default_factory=dict)

    @property
    def results(self) -> dict[str, Result]:
        return {label: result for label, _, result in self.list_results()}

    def list_results(self) -> list[LabeledResult]:
        """A method that occurs in several sources gets each source's name as a suffix."""
        labeled = []
        for method, label in self.labels.items():
            sources = [source for source, results in self.results_by_source.items() if method in results]
            for source in sources:
                suffix = f" ({source})" if len(sources) > 1 else ""
                labeled.append(LabeledResult(label + suffix, method + suffix, self.results_by_source[source][method]))
        return labeled + [LabeledResult(label, label, result) for label, result in self.references.items()]


def select_results(
    arguments: Sequence[str],
    library: str | None,
    protocol: str | None,
    methods: Sequence[str],
    references: Sequence[str] = (),
) -> Selection:
    """Select results of one library and one protocol from paths or git revisions. `methods` are NAME[=LABEL]."""
    result_sets = [result_set for argument in arguments for result_set in load_result_sets(argument)]
    sources = dict(zip(_get_source_names(result_sets), result_sets, strict=True))
    notes = [problem for result_set in result_sets for problem in result_set.problems]
    entries = [(source, entry) for source, result_set in sources.items() for entry in result_set.entries.values()]
    all_methods = {entry.method for _, entry in entries}
    labels = dict(_parse_method_option(text, all_methods) for text in methods)
    entries = [(source, entry) for source, entry in entries if not labels or entry.method in labels]
    entries = _filter_entries(_filter_entries(entries, "library", library), "protocol", protocol)

    results_by_source: dict[str, dict[str, Result]] = {source: {} for source in sources}
    for source, entry in entries:
        if entry.result and entry.status != "error":
            results_by_source[source][entry.method] = entry.result
        else:
            notes.append(f"Left out: {entry.method}, whose status in {source} is {entry.status}.")
    empty_sources = [source for source, results in results_by_source.items() if not results]
    notes += [f"Left out: {source}, which has none of the selected results." for source in empty_sources]
    measured = {method: method for results in results_by_source.values() for method in results}
    if not measured or labels.keys() - measured:
        missing = sorted(labels.keys() - measured) or [entry.method for _, entry in entries]
        raise FoldbenchError(f"there is no result for {format_names(missing)} on that library under that protocol")
    validate_comparable(
        (f"{method} in {source}", result)
        for source, results in results_by_source.items()
        for method, result in results.items()
    )
    selection = Selection(results_by_source, labels or measured, all_methods, notes)
    selection.references = label_references(references, selection.results)
    if duplicates := format_duplicates(labeled.label for labeled in selection.list_results()):
        raise FoldbenchError(f"two methods would be shown as {duplicates}. Rename one with --method NAME=LABEL")
    return selection


def select_references(names: Sequence[str], results: Iterable[Result]) -> list[tuple[str, Result]]:
    """Load the references `names`, or "all", that are comparable with some of `results`.

    Raise if a name applies to none of the libraries and protocols of `results`.
    """
    if not names:
        return []
    fingerprints = defaultdict[tuple[str, str], set[str]](set)
    for result in results:
        fingerprints[result.library, result.protocol].add(result.fingerprint)
    selected = []
    for library, protocol in fingerprints:
        available = [name for name, protocols in list_references(library).items() if protocol in protocols]
        if requested := [name for name in available if name in names or "all" in names]:
            loaded = load_reference_results(library, protocol, requested).items()
            selected += [
                (name, result) for name, result in loaded if result.fingerprint in fingerprints[library, protocol]
            ]
    for name in names:
        if fingerprints and not any(name in ("all", selected_name) for selected_name, _ in selected):
            library, protocol = max(fingerprints, key=lambda key: name in list_references(key[0]))
            # This raises the specific error if the library, the name or the protocol has no reference.
            load_reference_results(library, protocol, None if name == "all" else [name])
            raise FoldbenchError(
                f"the reference {quote_value(name)} is not comparable with the results on {library}, {protocol}: "
                "their domains, labels or rules differ. Measure on the unmodified library, or leave the reference out"
            )
    return selected


def label_references(names: Sequence[str], results: Mapping[str, Result]) -> dict[str, Result]:
    """Return the references `names` by display label, which has a suffix if one of `results` has the same name."""
    references = select_references(names, results.values())
    return {f"{name} (reference)" if name in results else name: result for name, result in references}


def validate_comparable(named_results: Iterable[tuple[str, Result]]) -> None:
    """Raise unless all results have the same queries, targets, labels and protocol."""
    (first_name, first), *others = named_results
    for name, result in others:
        if not is_comparable(first, result):
            raise FoldbenchError(
                f"{quote_value(first_name)} ({first.library}, {first.protocol}) and {quote_value(name)} "
                f"({result.library}, {result.protocol}) are not comparable: their domains, labels or rules differ. "
                "Measure both alike, or choose among them with --method: a classifier has targets of its own"
            )


def _filter_entries(entries: list[tuple[str, Entry]], attribute: str, value: str | None) -> list[tuple[str, Entry]]:
    """Keep the entries whose `attribute` equals `value`. Without a `value`, the measured entries must all agree."""
    available = sorted({getattr(entry, attribute) for _, entry in entries if entry.result})
    if not available:
        raise FoldbenchError(
            f"there is no result for {format_names(dict.fromkeys(entry.method for _, entry in entries))}"
        )
    if value is None and len(available) > 1:
        raise FoldbenchError(
            f"the results differ in their {attribute}: {format_names(available, 12)}. Choose one with --{attribute}"
        )
    if value is not None and value not in available:
        raise FoldbenchError(
            f"the files have no result for the {attribute} {quote_value(value)}. Use one of: {', '.join(available)}"
        )
    return [(source, entry) for source, entry in entries if getattr(entry, attribute) == (value or available[0])]


def _parse_method_option(text: str, methods: set[str]) -> tuple[str, str]:
    """Split NAME[=LABEL]. A name can contain "=", so the longest matching method wins."""
    matches = [name for name in methods if text == name or text.startswith(f"{name}=")]
    if not matches:
        raise make_unknown_name_error("method", text.partition("=")[0], sorted(methods))
    name = max(matches, key=len)
    return name, text[len(name) + 1 :] or name


def _get_source_names(result_sets: Sequence[ResultSet]) -> list[str]:
    """Name paths by the first that is unique of stem, parent directory and path. A revision keeps its name."""
    candidates, identities = [], []
    for name, is_revision in ((result_set.name, result_set.is_revision) for result_set in result_sets):
        path = Path(os.path.abspath(name))
        candidates.append((name,) * 3 if is_revision else (path.name.removesuffix(".json"), path.parent.name, name))
        identities.append(name if is_revision else str(path))
    identity, count = Counter(identities).most_common(1)[0]
    if count > 1:
        raise FoldbenchError(f"{identity} is given twice. Give each file once")
    return next(list(names) for names in zip(*candidates, strict=True) if len(set(names)) == len(names))
