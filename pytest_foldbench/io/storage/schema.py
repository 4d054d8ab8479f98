"""The records of baselines and JSON reports. Their field names are the keys in users' files, in that order.

A key with a default can be added within a format. Any other change needs a new `FORMAT` and a migration.
"""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from ...core.fields import FIELDS
from ...gate.outcome import Status

FORMAT = 2
# `UNSET` for a field whose type must stay exact, because the decoders of query rows are built from it.
_ABSENT: Any = UNSET

type Count = Annotated[int, Meta(ge=0, lt=2**53)]
type Number = int | float
type Metrics = dict[str, Number | None]
# (low, high) for an interval, and (baseline, current) in a breakdown.
type Pair[T] = tuple[T, T]
# (family, superfamily, fold)
type PerLevel[T] = tuple[T, T, T]


class QueryRecord(Struct, gc=False):
    """One query of a report. A field that the result lacks is `UNSET`, and is not written.

    An attribute is named after its `Query` field. If that is renamed, keep the key with `msgspec.field(name=...)`.
    """

    id: str
    label: str
    fold: str
    structural_class: str | None
    length: Count | None
    relatives: Count
    wrong_targets: Count
    mean_rank: float
    adjusted_rank: float
    top_correct: bool
    top5_correct: bool
    sensitivity: float
    auc: float
    answered: bool
    top_hit: str | None
    top_wrong: str | None
    top_wrong_fold: str | None
    top_z: float | None
    top_z_without_self: float | None
    relatives_at: PerLevel[Count]
    found_at: PerLevel[Count]
    outranked_at: PerLevel[float]
    # Format 1 ends here.
    first_rank: Count | None = _ABSENT
    average_precision: float = _ABSENT
    reported: float = _ABSENT
    relatives_reported: Count = _ABSENT
    top_relative: str | None = _ABSENT
    wrong_outside: Count = _ABSENT
    found_e0_001: Count = _ABSENT
    wrong_e0_001: Count = _ABSENT
    wrong_e0_1: Count = _ABSENT
    wrong_e1: Count = _ABSENT
    top_levels: Count | None = _ABSENT
    best_levels: Count | None = _ABSENT
    training_distance: Count = _ABSENT
    seen: str = _ABSENT
    superfamily: str | None = _ABSENT
    length_matched_auc: float = _ABSENT
    roc5: float = _ABSENT
    hits_reported: Count = _ABSENT
    top_wrong_length: Count | None = _ABSENT


# For each column key of baselines and TSV reports: its field, and its name in `QueryColumns`.
QUERY_COLUMNS = {
    key + column.removeprefix(name): (FIELDS[name], column)
    for name, key in zip(QueryRecord.__struct_fields__, QueryRecord.__struct_encode_fields__, strict=True)
    for column in FIELDS[name].columns
}


class ChangeRecord(Struct, kw_only=True):
    change: Number
    interval: Pair[float] | None
    relative_interval: Pair[float] | None
    verdict: str | UnsetType = UNSET  # only against a baseline


class ChangedQueriesRecord(Struct, kw_only=True):
    worse: int
    better: int
    total: int


class ContrastRecord(Struct, kw_only=True):
    method: str
    against: str
    library: str
    protocol: str
    changes: dict[str, ChangeRecord]


class QueryLossRecord(Struct, kw_only=True):
    id: str
    fold: str
    length: int | None
    adjusted_rank: Pair[float]
    top_correct: Pair[bool]
    answered: bool
    top_wrong: str | None
    top_wrong_fold: str | None
    value: Pair[Number]


class GroupRecord(Struct, kw_only=True):
    name: str
    queries: int
    worse: int
    better: int
    adjusted_rank: Pair[float]
    top_hits: Pair[int]
    value: Pair[Number]
    has_lost: bool


class DistanceRecord(Struct, kw_only=True):
    level: str
    relatives: int
    wrong_above: Pair[float]
    found: Pair[int]


class ConfusionRecord(Struct, kw_only=True):
    fold: str
    wrong_fold: str
    queries: int
    before: int | None


class BreakdownRecord(Struct, kw_only=True):
    metric: str
    summary: str
    queries: list[QueryLossRecord]
    folds: list[GroupRecord]
    classes: list[GroupRecord]
    lengths: list[GroupRecord]
    distances: list[DistanceRecord]
    top_hits_lost: list[str]
    top_hits_gained: list[str]
    confusions: list[ConfusionRecord]


class AccuracyRecord(Struct, kw_only=True):
    queries: Number
    right: Number
    accuracy: float


class RepeatRecord(Struct, kw_only=True):
    """A baseline omits the costs. The repeat whose queries are at the top level omits `fields` and `queries`."""

    seconds: float | UnsetType | None = UNSET
    cpu_seconds: float | UnsetType | None = UNSET
    peak_memory_mb: float | UnsetType | None = UNSET
    metrics: Metrics | None
    fields: list[str] | UnsetType | None = UNSET
    queries: Raw = Raw()


class SettingsRecord(Struct, kw_only=True):
    """The keys that a baseline and a report's result both start with."""

    method: str
    library: str
    protocol: str
    defined_in: str | None = None
    optional: bool = False
    fingerprint: str | None
    scheme: str | None = None
    tolerances: dict[str, str | Number]
    stated_tolerances: dict[str, str | Number] | None = None
    limits: dict[str, Number] | None = None
    z_threshold: float | None


class BaselineRecord(SettingsRecord, kw_only=True):
    source: dict[str, str]
    metrics: Metrics
    # `queries` has an array for each query, with the values of `fields`.
    fields: list[str]
    queries: Raw
    repeats: list[RepeatRecord] | UnsetType


class ResultRecord(SettingsRecord, kw_only=True):
    """One result of a report. Its keys include those of a baseline of any format, so baselines are read as this too.

    The fields typed `Any` are computed from the others when a report is written, and are not validated on reading.
    """

    status: Status | None = None  # a baseline has none
    failures: list[str] = []
    recordable: bool = False
    notes: list[str] = []
    # Those of `notes` that describe the scores, and not the run or the gate.
    result_notes: list[str] | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory_mb: float | None = None
    source: dict[str, Any] | None = None
    metrics: Metrics | None
    sd: Annotated[Any, Metrics | None] = None
    length_alone: dict[str, Number] | None = None
    accuracy_by_level: Annotated[Any, dict[str, AccuracyRecord] | None] = None
    trusted_score: float | None = None
    baseline: Annotated[Any, Metrics | None] = None
    changes: Annotated[Any, dict[str, ChangeRecord]] = None
    changed_queries: Annotated[Any, ChangedQueriesRecord | None] = None
    by_overlap: Annotated[Any, dict[str, Metrics] | None] = None
    where: Annotated[Any, BreakdownRecord | None] = None
    curve: dict[str, list[float]] | None = None
    evalue_curve: dict[str, list[float]] | None = None
    # `queries` has a `QueryRecord` for each query or, with `fields`, an array as in `BaselineRecord`.
    fields: list[str] | UnsetType | None = UNSET
    queries: Raw = Raw()
    fold_names: dict[str, str] | None = None
    repeats: list[RepeatRecord] | None = None


CURVE_KEYS = {
    "curve": ("score", "found", "wrong_per_query", "precision"),
    "evalue_curve": ("evalue", "wrong_per_query"),
}


class VersionRecord(Struct):
    format: Annotated[int, Meta(ge=1)]


class ReportRecord(VersionRecord, kw_only=True):
    """The top level of a file. A baseline has `format`, and none of the other keys."""

    problems: list[str] = []
    not_reached: Annotated[Any, list[str]] = None
    baselines: str | None = None
    between_methods: Annotated[Any, list[ContrastRecord]] = None
    results: list[ResultRecord] | None = None


def _migrate_from_format_1(record: ResultRecord) -> None:
    """Format 1 has no `stated_tolerances`, so take those that differ from the defaults of that release."""
    defaults = {"adjusted_rank": "1%", "top_hits": "3%", "sensitivity": "3%", "unanswered": "0.5%"}
    record.stated_tolerances = {name: value for name, value in record.tolerances.items() if defaults.get(name) != value}


# Each function converts a record of that format to the next format, in place.
MIGRATIONS: dict[int, Callable[[ResultRecord], None]] = {1: _migrate_from_format_1}
