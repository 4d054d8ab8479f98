"""`classifier`: a score for each class. The classes are the targets, so every metric of a search applies."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.arrays import Array, invert_indices
from ..core.exceptions import FoldbenchError, validate_name
from ..core.labels import LEVELS, get_comparison_key
from ..core.library import Library
from ..core.messages import format_duplicates, format_names, quote_value
from ..core.protocols import Protocol
from ..io.ids import IdResolver
from ..io.vectors.arrays import (
    Ids,
    format_row_order_error,
    get_frame_ids,
    is_data_frame,
    parse_ids,
    parse_row_ids,
    reconcile_ids,
)
from ..io.vectors.extraction import Pooling, load_vectors
from ..io.vectors.files import READERS, read_table
from ..ranking.blocks import Block, ColumnMap
from .base import (
    ScoreChecks,
    Scorer,
    ScoreRequest,
    ScoreSource,
    compute_block_height,
    create_dense_block,
    split_into_batches,
    validate_batch_size,
    validate_flag,
)
from .vector_function import VectorFunction


def classifier(
    source: Any,
    classes: Ids,
    level: str = "fold",
    *,
    ids: Ids | None = None,
    unknown: str = "error",
    batch_size: int = 256,
    lower_is_better: bool | None = None,
    spot_check: bool = True,
) -> Scorer:
    """Score a method by the score that it gives each domain for each class.

    The classes replace the targets, so the adjusted rank is the rank of the true class, and `top_hits`,
    `top5_hits` and `top10_hits` count top-1, top-5 and top-10. Domains of other classes are counted and left out.

    Parameters
    ----------
    source : callable, array, data frame, mapping or path
        A function that takes a list of domains and returns scores of shape (domains, classes), or such a table:
        anything that `embeddings` takes, or a text file. Columns with names are read by them.
    classes : list of str or path
        The class of each column, as the library's labels write it, such as `"a.1"`.
    level : {"fold", "superfamily", "family"}
        What the classes are.
    ids : list of str or path, optional
        The id of each row of a table, or `"library"` to state library order. A file that has no ids and scores
        like chance is an error without it.
    unknown : {"error", "wrong"}
        For a class that no domain of the library has. With "wrong", it stays among the choices.
    batch_size : int
        The maximum number of domains in one call of a function.
    lower_is_better : bool, optional
        The direction of the scores. Unless it is stated, higher is better, and that is checked against the labels.
    spot_check : bool
        Whether to call a function again on up to 1% of the domains, each alone.

    Returns
    -------
    Scorer
        To return from a method fixture, or to pass to `evaluate`.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x", "y", "z"], ["a.1.1.1", "b.1.1.1", "c.1.1.1"])
    >>> scores = [[0.9, 0.1], [0.6, 0.4], [0.5, 0.5]]
    >>> metrics = foldbench.evaluate(foldbench.classifier(scores, ["a.1", "b.1"]), library).metrics
    >>> metrics["queries"], metrics["top_hits"], metrics["adjusted_rank"]
    (2, 1, 1.5)
    """
    validate_flag("spot_check", spot_check)
    validate_batch_size(batch_size)
    validate_name("level", level, LEVELS)
    if unknown not in ("error", "wrong"):
        raise FoldbenchError(f'`unknown` must be "error" or "wrong", not {quote_value(unknown)}')
    if isinstance(classes, set | frozenset | Mapping) or not isinstance(classes, Iterable | os.PathLike):
        raise FoldbenchError(f"`classes` must be a list in the order of the columns, not {quote_value(classes)}")
    if len(class_names := parse_ids(classes)) < 2:
        raise FoldbenchError(f"a classifier needs two classes or more, not {quote_value(class_names)}")
    return Classifier(
        source=source,
        classes=class_names,
        level=level,
        ids=parse_row_ids(ids),
        unknown=unknown,
        batch_size=batch_size,
        lower_is_better=lower_is_better,
        spot_check=spot_check,
    )


class _ClassLibrary(Library):
    """The domains of `original`, at the same positions, followed by one target for each class."""

    def __init__(self, original: Library, classes: list[str]) -> None:
        class_ids = [f"class {name}" if name in original.positions else name for name in classes]
        super().__init__(
            original.name,
            [*original.ids, *class_ids],
            [*original.labels, *classes],
            scheme=original.scheme.name,
            sequences=original.sequences and [*original.sequences, *[""] * len(classes)],
            queries=[original.ids[position] for position in original.query_positions],
            targets=class_ids,
            fold_names=original.fold_names,
            missing_label="",
        )
        self.original = original


@dataclass(kw_only=True)
class Classifier(Scorer):
    """What `classifier` returns. The fields are its validated parameters."""

    source: Any
    classes: list[str]
    level: str
    ids: list[str] | None
    unknown: str
    batch_size: int
    lower_is_better: bool | None
    spot_check: bool

    def adapt_library(self, library: Library, protocols: Sequence[Protocol]) -> tuple[Library, Sequence[Protocol]]:
        """Make the classes the targets, with the true class as the only relative and every other class wrong."""
        adapted = [Protocol(protocol.name, same=self.level, wrong=self.level) for protocol in protocols]
        for protocol, replacement in zip(protocols, adapted, strict=True):
            if protocol not in (replacement, Protocol(protocol.name), Protocol(protocol.name, same=self.level)):
                raise FoldbenchError(
                    f"a classifier by {self.level} can't be measured under protocol {protocol.name!r}. "
                    f'Give the method protocols=["{self.level}"]'
                )
        return _ClassLibrary(library, self._normalize_classes(library)), adapted

    def create_source(self, request: ScoreRequest) -> ScoreSource:
        library, queries = request.library, request.queries
        assert isinstance(library, _ClassLibrary)
        codes, all_queries = library.group_codes[LEVELS.index(self.level)], library.query_positions
        classified = all_queries[np.isin(codes[all_queries], codes[library.target_positions])]
        notes = [f"it chooses among {len(self.classes):,} classes, each a {self.level}"]
        if excluded_count := len(all_queries) - len(classified):
            notes[0] += f"; {excluded_count:,} of {len(all_queries):,} domains are of none of them, and are left out"

        validate_scores = partial(self._validate_scores, library.original)
        if callable(self.source):
            function = VectorFunction(
                function=lambda domains: self._reorder_columns(self.source(domains)),
                library=library.original,
                batch_size=self.batch_size,
                pooling=Pooling(),
                spot_check=self.spot_check,
                normalize=validate_scores,
            )
            scores, has_ids = function.compute_vectors(request, queries, notes), True
        else:
            scores, has_ids = self._load_scores(library.original, queries, classified)
            validate_scores(scores, queries)
        columns, row_of = ColumnMap(library.target_positions, len(library)), invert_indices(queries, len(library))

        def score_batch(batch: Array) -> list[Block]:
            return [create_dense_block(batch, [scores[row_of[batch]]], columns, self.lower_is_better)]

        is_file = isinstance(self.source, str | os.PathLike)
        chance_error = format_row_order_error(self.source) if is_file and not has_ids else None
        checks = ScoreChecks(is_positional=not has_ids, chance_error=chance_error)
        batches = split_into_batches(queries, compute_block_height(library))
        return ScoreSource(batches, score_batch, self.lower_is_better, notes=notes, checks=checks)

    def _normalize_classes(self, library: Library) -> list[str]:
        """Return the classes as the library's scheme spells them. Raise for an invalid, repeated or unknown class."""
        scheme, level = library.scheme, LEVELS.index(self.level)
        groups = {group for label in set(library.labels) if (group := scheme.get_group(label, level))}
        if not groups:
            raise FoldbenchError(f"the labels of {library.name} have no {self.level}. Use another `level`")
        classes = [scheme.normalize_label(name) or "" for name in self.classes]
        for name, normalized in zip(self.classes, classes, strict=True):
            if not normalized or scheme.get_group(normalized, level) != normalized:
                raise FoldbenchError(
                    f"the class {quote_value(name)} is no {self.level}, as {min(groups)!r} is in {library.name}. "
                    "Name the classes as the labels do, or set `level`"
                )
        if duplicates := format_duplicates(classes):
            raise FoldbenchError(f"repeated class: {duplicates}. Give each class one column")
        unknown_classes = [name for name in classes if name not in groups]
        are_all_unknown = unknown_classes == classes
        if unknown_classes and (self.unknown == "error" or are_all_unknown):
            hint = "" if are_all_unknown else '; if the model has more classes than this library, set unknown="wrong"'
            raise FoldbenchError(
                f"no domain of {library.name} is of the class {format_names(unknown_classes)}. "
                f"Name the classes as the labels do, such as {min(groups)!r}{hint}"
            )
        return classes

    def _load_scores(self, library: Library, queries: Array, classified: Array) -> tuple[Array, bool]:
        """Return an array of shape (queries, classes), and whether ids gave the order of the source's rows."""
        table, ids = self.source, self.ids
        if not isinstance(table, str | os.PathLike):
            table = self._reorder_columns(table)
        elif not (os.path.isdir(table) or Path(table).suffix.lower() in READERS):
            resolver = IdResolver({**dict.fromkeys(self.classes, -1), **library.positions})
            table, column_names, row_ids = read_table(Path(table), resolver)
            table = table[:, self._match_columns(column_names)] if column_names else table
            ids = reconcile_ids(row_ids, ids, f"the first column of {self.source}")
        row_orders = library.query_positions, classified
        return load_vectors(table, ids, Pooling(), library, queries, row_orders=row_orders, name="the classes' scores")

    def _reorder_columns(self, table: Any) -> Any:
        """Return `table` with its scores in the order of `classes`, if they are labelled with class names."""
        if (names := get_frame_ids(table, "columns")) is not None:
            return table[[table.columns[index] for index in self._match_columns(names)]]
        numbers = list(map(str, range(len(self.classes))))
        if is_data_frame(table) and self.classes != numbers and set(self.classes) == set(numbers):
            raise FoldbenchError(
                "the data frame's columns 0, 1, ... could be positions or the names of classes. For names, pass "
                "frame.rename(columns=str); for the order of `classes`, frame.set_axis(classes, axis=1)"
            )
        if isinstance(table, dict):
            return {id: self._reorder_row(row) for id, row in table.items()}
        return list(map(self._reorder_row, table)) if isinstance(table, list | tuple | Iterator) else table

    def _reorder_row(self, row: Any) -> Any:
        """Return the values of a series or a dict in the order of `classes`, and any other row unchanged."""
        names = list(map(str, row)) if isinstance(row, Mapping) else get_frame_ids(row, "index")
        if not names:
            return row
        scores = [score for _, score in row.items()]
        return [scores[index] for index in self._match_columns(names)]

    def _match_columns(self, names: list[str]) -> list[int]:
        """Return each class's index in `names`, ignoring letter case and empty names."""
        column_keys = [get_comparison_key(name.strip()) for name in names]
        class_keys = [get_comparison_key(name.strip()) for name in self.classes]
        actual, expected = Counter(filter(None, column_keys)), Counter(class_keys)
        if mismatches := (actual - expected) + (expected - actual):
            raise FoldbenchError(
                f"the table's columns must be each class once, but differ in {format_names(sorted(mismatches))}. "
                "Or give a plain array, with `ids` for its rows"
            )
        indices = {key: index for index, key in enumerate(column_keys)}
        return [indices[key] for key in class_keys]

    def _validate_scores(self, library: Library, scores: Array, positions: Array) -> Array:
        """Return `scores`, of shape (positions, classes). Raise for another column count or for NaN."""
        if scores.shape[1] != len(self.classes):
            raise FoldbenchError(
                f"each domain got {scores.shape[1]:,} scores, for {len(self.classes):,} classes. "
                "Give a score for each class, in the order of `classes`"
            )
        if len(invalid := positions[np.isnan(scores).any(axis=1)]):
            raise FoldbenchError(
                f"the scores of {format_names(library.ids[i] for i in invalid)} hold NaN. Give numbers"
            )
        return scores
