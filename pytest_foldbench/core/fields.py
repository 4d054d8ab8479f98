"""The fields of a query, declared once for results, metrics and tables.

To add a measure, add a field to `Query`, and either give it a formula here or compute it in ranking/measures.py. To
store it, add it to io/storage/schema.py. Files stored without it still open, and lack that column.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, partial
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np

from .arrays import Array
from .labels import LEVELS, SCHEMES, Scheme
from .subsets import OVERLAP_LEVELS


class Derived(NamedTuple):
    """Marks a field that is computed from measured fields or earlier derived ones, so baselines don't store it."""

    formula: Callable[[Any], Array]


# Marks a field that baselines omit: the gate doesn't read it, and a Z-score's last digits vary between machines.
REPORTS_ONLY = "reports only"
# Marks a field that is None only if the result lacks its whole column, so the column itself has no missing values.
OPTIONAL_COLUMN = "optional column"


def _derive_from_label(create_parser: Callable[[Scheme], Callable[[str], str | None]]) -> Derived:
    """Declare a field that is a function of the label. `create_parser` returns that function for a scheme."""

    def parse_labels(q: Any) -> Array:
        if q.scheme not in SCHEMES:  # files of format 1 don't record it
            raise NotMeasuredError("scheme")
        return np.fromiter(map(cache(create_parser(SCHEMES[q.scheme])), q.label.tolist()), object, len(q.label))

    return Derived(parse_labels)


def _derive_group(level: str) -> Derived:
    return _derive_from_label(lambda scheme: partial(scheme.get_prefix, depth=scheme.level_depths[LEVELS.index(level)]))


def _compute_doubled_rank_sum(q: Any) -> Array:
    return q.relatives * (q.relatives + 1) + 2 * q.outranked_at.sum(axis=1)


def _compute_auc(q: Any) -> Array:
    pair_counts = q.relatives * (q.wrong_targets + q.wrong_outside)
    return (pair_counts - q.outranked_at.sum(axis=1)) / pair_counts


@dataclass(slots=True)
class Query:
    """One query's measures, to read as attributes or by key. docs/measures.md defines each.

    A field that ends in ``_at`` has three values: for the relatives whose closest level is the family, the
    superfamily and the fold. A measure that wasn't taken, such as a count of E-values, is None.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", "qrx", ["a.1.1.1", "a.1.1.1", "b.1.1.1"], queries=["q"])
    >>> scorer = foldbench.hits([("q", "x", 9), ("q", "r", 5)], lower_is_better=False)
    >>> [query] = foldbench.evaluate(scorer, library).queries
    >>> query.first_rank, query["top_hit"], query.relatives_at
    (2, 'x', [1, 0, 0])
    """

    id: str
    label: str
    fold: Annotated[str, _derive_group("fold")]
    structural_class: Annotated[str | None, _derive_from_label(lambda scheme: scheme.get_structural_class)]
    length: int | None
    relatives: Annotated[int, Derived(lambda q: q.relatives_at.sum(axis=1))]
    wrong_targets: int
    mean_rank: Annotated[float, Derived(lambda q: _compute_doubled_rank_sum(q) / (2 * q.relatives))]
    adjusted_rank: Annotated[float, Derived(lambda q: _compute_doubled_rank_sum(q) / (q.relatives * (q.relatives + 1)))]
    top_correct: Annotated[bool, Derived(lambda q: q.found_at.any(axis=1))]
    top5_correct: Annotated[bool, Derived(lambda q: q.first_rank <= 5)]
    sensitivity: Annotated[float, Derived(lambda q: q.found_at.sum(axis=1) / q.relatives)]
    auc: Annotated[float, Derived(_compute_auc)]
    answered: bool
    top_hit: Annotated[str | None, Derived(lambda q: np.where(q.top_correct, q.top_relative, q.top_wrong))]
    top_wrong: str | None
    top_wrong_fold: str | None
    top_z: Annotated[float | None, REPORTS_ONLY]
    top_z_without_self: Annotated[float | None, REPORTS_ONLY]
    relatives_at: list[int]
    found_at: list[int]
    outranked_at: list[float]
    first_rank: int | None
    average_precision: float
    reported: Annotated[float, Derived(lambda q: q.relatives_reported / q.relatives)]
    relatives_reported: int
    top_relative: str | None
    wrong_outside: int
    found_e0_001: Annotated[int | None, OPTIONAL_COLUMN]
    wrong_e0_001: Annotated[int | None, OPTIONAL_COLUMN]
    wrong_e0_1: Annotated[int | None, OPTIONAL_COLUMN]
    wrong_e1: Annotated[int | None, OPTIONAL_COLUMN]
    top_levels: Annotated[int | None, REPORTS_ONLY]
    best_levels: Annotated[int | None, REPORTS_ONLY]
    training_distance: Annotated[int | None, OPTIONAL_COLUMN]
    seen: Annotated[
        str | None, OPTIONAL_COLUMN, Derived(lambda q: np.array(OVERLAP_LEVELS, dtype=object)[q.training_distance])
    ]
    superfamily: Annotated[str | None, _derive_group("superfamily")]
    length_matched_auc: Annotated[float | None, OPTIONAL_COLUMN]
    roc5: float
    hits_reported: int
    top_wrong_length: int | None

    def __getitem__(self, name: str) -> Any:
        if name not in FIELDS:
            raise KeyError(name)
        return getattr(self, name)


class Field(NamedTuple):
    """The declaration of one field of `Query`."""

    name: str
    kind: type  # of one value: str, bool, int or float
    may_be_none: bool
    is_per_level: bool
    formula: Callable[[Any], Array] | None = None
    is_for_reports: bool = False

    @property
    def columns(self) -> list[str]:
        """The field's keys in `QueryColumns`."""
        return [f"{self.name}_{level}" for level in LEVELS] if self.is_per_level else [self.name]

    def to_list(self, column: Array) -> list[Any]:
        """Convert a column to built-in types, with None for a missing number."""
        if column.dtype.kind != "f" or not self.may_be_none:
            return column.tolist()
        is_missing = np.isnan(column)
        values = np.where(is_missing, 0, column).astype(self.kind).astype(object)
        values[is_missing] = None
        return values.tolist()


def _parse_annotation(name: str, hint: Any) -> Field:
    """Return the declaration that a type annotation of `Query` stands for."""
    hint, *marks = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    kinds = get_args(hint) or (hint,)
    formula = next((mark.formula for mark in marks if isinstance(mark, Derived)), None)
    may_be_none = NoneType in kinds and OPTIONAL_COLUMN not in marks
    return Field(name, kinds[0], may_be_none, get_origin(hint) is list, formula, REPORTS_ONLY in marks)


FIELDS = {field.name: _parse_annotation(field.name, field.type) for field in fields(Query)}


class QueryColumns(dict[str, Array]):
    """An array for each field, with a value for each query.

    A field with three values, such as `found_at`, is stored as three columns such as `found_at_family`, so that this
    converts to a data frame. The field's own name gives an array of shape (queries, 3).
    """

    @classmethod
    def from_measured(cls, measured: Mapping[str, Array], scheme: str | None) -> QueryColumns:
        """Return the `measured` fields and all that can be derived from them."""
        values = dict(measured)
        for name, field in FIELDS.items():
            if field.formula and name not in values:
                with suppress(NotMeasuredError):
                    values[name] = field.formula(FieldView(values, scheme=scheme))
        columns = cls()
        for name in filter(values.__contains__, FIELDS):
            columns.update(zip(FIELDS[name].columns, np.atleast_2d(values[name].T), strict=True))
        return columns

    @property
    def fields(self) -> list[Field]:
        """The fields that have a column."""
        return [field for field in FIELDS.values() if field.columns[0] in self]

    def select_rows(self, rows: Array) -> QueryColumns:
        return QueryColumns({name: column[rows] for name, column in self.items()})

    def __missing__(self, name: str) -> Array:
        if name not in FIELDS or not FIELDS[name].is_per_level:
            raise KeyError(name)
        return np.column_stack([self[column] for column in FIELDS[name].columns])


class NotMeasuredError(AttributeError):
    """A formula asked for a field that this result lacks, such as an E-value count of a method without E-values."""


class FieldView:
    """The argument `q` of formulas and metrics: the columns as read-only attributes."""

    def __init__(self, columns: Mapping[str, Array], **settings: object) -> None:
        self._columns = columns
        vars(self).update(settings)

    def __getattr__(self, name: str) -> Array:
        try:
            view = self._columns[name].view()
        except KeyError:
            if name in FIELDS:
                raise NotMeasuredError(name) from None
            raise AttributeError(f"a query has no field {name!r}. Use one of: {', '.join(FIELDS)}") from None
        view.setflags(write=False)
        return view
