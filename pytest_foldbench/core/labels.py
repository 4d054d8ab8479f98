"""Label schemes, and label normalization: missing levels, lists of labels, letter case and Unicode forms."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

from .exceptions import FoldbenchError, make_unknown_name_error
from .messages import quote_value

# From the closest relation outwards; a pair's *distance* is the first level it shares.
LEVELS = ("family", "superfamily", "fold")

# The label of decoys in every scheme. At each level it is a group that has no query.
DECOY_LABEL = "<decoy>"

SCOP_LABEL = re.compile(r"[A-Za-z](\.\d+)+")
DOTTED_NUMBERS = re.compile(r"\d+(\.\d+)+")
# As SCOP2 writes a label, and SCOPe's dir.cla too: `TP=1,CL=1000000,CF=2000001,SF=3000001,FA=4000001`.
LINEAGE = re.compile(r"(?:TP=\d+\W)?CL=(\d+)\WCF=(\d+)\WSF=(\d+)\WFA=(\d+)(?:\W\w\w=\d+)*", re.IGNORECASE)


@dataclass(frozen=True)
class Scheme:
    """A classification's label syntax, and which prefixes of a label name its family, superfamily and fold."""

    name: str
    example: str
    pattern: str
    # How many parts of a label name each of LEVELS; None for a level that the scheme lacks.
    level_depths: tuple[int | None, int | None, int]
    # What each part of a label is called, from the widest.
    level_names: tuple[str, ...] = LEVELS[::-1]

    @property
    def is_numbered(self) -> bool:
        """Whether levels are numbers within the level above, as in `1.10.8`, rather than arbitrary names."""
        return self.name not in ("flat", "levels")

    def split_levels(self, label: str) -> list[str]:
        """Return the parts of `label`, widest first. The empty label has none."""
        return [] if not label else [label] if self.name == "flat" else label.split(".")

    def normalize_label(self, label: str) -> str | None:
        """Return the canonical spelling of `label`, or None if it doesn't match this scheme."""
        if not self.is_numbered:
            return " ".join(label.split())
        if lineage := LINEAGE.fullmatch(label):
            label = ".".join(lineage.groups())
        match = re.fullmatch(self.pattern, label.lower())
        return match[1] if match else None

    def get_group(self, label: str, level: int) -> str | None:
        """Return the group of `label` at `LEVELS[level]`, or None if the label lacks that level."""
        return self.get_prefix(label, self.level_depths[level])

    def get_prefix(self, label: str, depth: int | None) -> str | None:
        """Return the first `depth` parts of `label`, or None if it has fewer."""
        if depth and label == DECOY_LABEL:
            return label
        parts = self.split_levels(label)
        # In ECOD, the family 0 is unassigned.
        if depth is None or len(parts) < depth or (depth == 4 and self.name == "ecod" and parts[-1] == "0"):
            return None
        return ".".join(parts[:depth])

    def is_optional_level(self, level: str) -> bool:
        """Return whether a domain without `level` is a group of its own, as with ECOD's unassigned families."""
        return (self.name, level) == ("ecod", "family")

    def get_structural_class(self, label: str) -> str | None:
        """Return the class of a SCOP or CATH label, or None in other schemes."""
        return label.partition(".")[0] if self.name in ("scop", "cath") else None


_CATH_LEVELS = ("class", "architecture", "topology", "superfamily")
_ECOD_LEVELS = ("X-group", "H-group", "T-group", "family")
SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("scop", "a.1.1.2", r"((?:[a-z]|\d+)(?:\.\d+){1,3})(?:\.\d+)*", (4, 3, 2), ("class", *LEVELS[::-1])),
        Scheme("cath", "1.10.8.10", r"(\d+(?:\.\d+){2,3})(?:\.\d+)*", (None, 4, 3), _CATH_LEVELS),
        Scheme("ecod", "2003.1.1.43", r"(\d+(?:\.\d+){0,3})", (4, 2, 1), _ECOD_LEVELS),
        Scheme("levels", "fold.superfamily.family", r".+", (3, 2, 1)),
        Scheme("flat", "globin", r".+", (None, None, 1), ("fold",)),
    )
}


def is_dotted(text: str) -> bool:
    """Return whether `text` has the form `a.1.1` or `1.10.8`."""
    return bool(SCOP_LABEL.fullmatch(text) or DOTTED_NUMBERS.fullmatch(text))


def select_scheme(name: str | None, labels: Sequence[str]) -> Scheme:
    """Return the scheme called `name`, or else the one that `labels` identify. Raise if they are ambiguous."""
    if name is not None:
        if not isinstance(name, str) or name.lower() not in SCHEMES:
            raise make_unknown_name_error("scheme", name, SCHEMES)
        return SCHEMES[name.lower()]
    labels = [_split_list(label)[0] if "=" not in label else label for label in labels]
    if any(SCOP_LABEL.fullmatch(label) or LINEAGE.fullmatch(label) for label in labels):
        return SCHEMES["scop"]
    for label in labels:
        if DOTTED_NUMBERS.fullmatch(label):
            raise FoldbenchError(
                f"labels such as {quote_value(label)} could be CATH, ECOD or old SCOP, which nest differently. "
                'Set `scheme` (--scheme) to "cath", "ecod", "scop" or "flat"'
            )
        if re.match(r"\w+=", label):
            raise FoldbenchError(
                f"{quote_value(label)} looks like an attribute, not a label. Name a label file (--labels) or its "
                '`label_columns` (--label-columns); if it is the name of a fold, set `scheme` (--scheme) to "flat"'
            )
    return SCHEMES["flat"]


MissingLabel = str | Iterable[str] | None

_PLACEHOLDER = re.compile(
    r"[\W_]*(?:|-1|n[/.]?[ad]|nan|none|null|nil|missing|others?|unknown|unk"
    r"|(?:un|not?[ _-]?)(?:assigned|classified|annotated|defined|labell?ed|clustered|available|applicable|found"
    r"|clan|class|fold|(?:super)?family|topology|label|group|cluster|hit|match|assignment|annotation|data))[\W_]*",
    re.IGNORECASE,
)
# The value of a failed spreadsheet formula, in any locale: `#REF!`, `#NAME?`, `#¡DIV/0!`, LibreOffice's `Err:502`.
SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[\w/]+[!?]|#(?:N/[AD]|NV|GETTING_DATA)|Err:\d{3}", re.IGNORECASE)
_LIST_SEPARATOR = re.compile(r"\s*[,;|]\s*")
_NUMBERED_LIST_SEPARATOR = re.compile(r"[\s,;|]+")


def is_placeholder(text: str) -> bool:
    """Return whether `text` is a common spelling of a missing value, such as `No_clan`, `#REF!` or the empty string."""
    return bool(_PLACEHOLDER.fullmatch(text) or SPREADSHEET_ERROR.fullmatch(text))


def is_missing_label(label: str, missing: Collection[str]) -> bool:
    """Return whether `label` names no group: it, or each of its levels, is a placeholder or is in `missing`."""
    return any(
        all(is_placeholder(level) or _is_missing(level, missing) for level in levels)
        for levels in ([label], label.split("."))
    )


def get_comparison_key(label: str) -> str:
    """Return the form in which labels of different sources are compared: Unicode NFC, in lower case."""
    return unicodedata.normalize("NFC", label).lower()


def parse_missing_label(missing_label: MissingLabel) -> frozenset[str]:
    """Return the comparison keys of the spellings in the `missing_label` option."""
    if missing_label is None:
        return frozenset()
    values = list(missing_label) if isinstance(missing_label, list | tuple | set | frozenset) else [missing_label]
    if not all(isinstance(value, str) for value in values):
        raise FoldbenchError(f"missing_label must be a string or a list of strings, got {quote_value(missing_label)}")
    return frozenset(get_comparison_key(str(value).strip()) for value in values)


def fill_missing_levels(levels: Sequence[str], missing: Collection[str]) -> list[str]:
    """Drop the trailing missing levels, and name each other missing level after the level below it.

    A level is missing if it is empty or in `missing`. So `["", "PF1", ""]` becomes `["(PF1)", "PF1"]`.
    """
    filled: list[str] = []
    for level in reversed(levels):
        if not _is_missing(level, missing):
            filled.append(level)
        elif filled:
            filled.append(f"({filled[-1]})")
    return filled[::-1]


def remove_repeats(cell: str) -> str:
    """Return `x` for a cell such as `x;x`, and any other cell unchanged."""
    items = _split_list(cell)
    return items[0] if len(items) > 1 and len(set(items)) == 1 else cell


def _split_list(cell: str) -> list[str]:
    return [item for item in _LIST_SEPARATOR.split(cell) if item] or [cell]


def normalize_labels(
    scheme: Scheme, labels: Sequence[str], missing: Collection[str], get_id: Callable[[str], str]
) -> list[str]:
    """Return the canonical spelling of each of the distinct `labels`. A label that lacks every level becomes "".

    `missing` comes from `parse_missing_label`. `get_id` returns the id of a domain with a label, for error messages.
    """

    def map_labels(function: Callable[[str], str], values: Sequence[str]) -> list[str]:
        results = []
        for label, value in zip(labels, values, strict=True):
            try:
                results.append(function(value))
            except FoldbenchError as error:
                raise FoldbenchError(
                    f"the label {quote_value(label)} of {quote_value(get_id(label))} {error}"
                ) from None
        return results

    normalized = map_labels(lambda label: _normalize_cell(scheme, label, missing), labels)
    if scheme.is_numbered:
        return normalized
    groups = _collect_groups(scheme, normalized)
    # A library that uses one Unicode form throughout keeps it, because its fingerprint covers the labels' bytes.
    if len({unicodedata.normalize("NFC", group) for group in groups}) < len(groups):
        normalized = [unicodedata.normalize("NFC", label) for label in normalized]
        groups = _collect_groups(scheme, normalized)
    spellings: dict[str, str] = {}
    for group in groups:
        if (other := spellings.setdefault(group.lower(), group)) != group:
            raise FoldbenchError(f"the labels {other!r} and {group!r} differ only in case. Use one spelling")
    return map_labels(lambda label: _merge_named_labels(scheme, label, groups), normalized)


def _is_missing(level: str, missing: Collection[str]) -> bool:
    return not level or (bool(missing) and get_comparison_key(level) in missing)


def _collect_groups(scheme: Scheme, labels: Iterable[str]) -> dict[str, None]:
    """Return every prefix of the labels, as an ordered set."""
    if scheme.name == "flat":
        return dict.fromkeys(labels)
    return {group: None for label in labels for group in accumulate(scheme.split_levels(label), "{}.{}".format)}


def _normalize_cell(scheme: Scheme, cell: str, missing: Collection[str]) -> str:
    """Return the canonical label for one cell, which may list several labels. "" means no label."""
    if scheme.is_numbered and not any(missing) and (label := scheme.normalize_label(cell)):
        return label
    cell = " ".join(cell.split())
    if missing and get_comparison_key(cell) in missing:
        return ""
    if cell == DECOY_LABEL:
        return cell
    if not cell:
        raise FoldbenchError('is empty. Add a label, or set `missing_label` (--missing-label) to ""')
    _validate_not_placeholder(cell)
    if scheme.name == "flat" and not _LIST_SEPARATOR.search(cell):
        return cell
    if not scheme.is_numbered:
        return _normalize_label(scheme, remove_repeats(cell), missing)
    items = [cell] if LINEAGE.fullmatch(cell) else filter(None, _NUMBERED_LIST_SEPARATOR.split(cell))
    return _get_common_prefix(scheme, [_normalize_label(scheme, item, missing) for item in items])


def _normalize_label(scheme: Scheme, label: str, missing: Collection[str]) -> str:
    """Return the canonical spelling of one label, with its `missing` levels dropped or filled."""
    levels = scheme.split_levels(label)
    has_missing_level = any(get_comparison_key(level) in missing for level in levels)
    # The numbers of a level are unique only within the level above, so they can't stand in for it.
    if scheme.is_numbered:
        levels = list(takewhile(lambda level: not _is_missing(level, missing), levels))
    for level in levels:
        if not _is_missing(level, missing):
            _validate_not_placeholder(level)
    normalized = scheme.normalize_label(".".join(fill_missing_levels(levels, missing)))
    if not normalized and not has_missing_level:
        raise FoldbenchError(f"is not a {scheme.name} label such as {scheme.example}. Correct it, or set `scheme`")
    return normalized or ""


def _validate_not_placeholder(level: str) -> None:
    if is_placeholder(level):
        raise FoldbenchError(
            f"has the placeholder {quote_value(level)}, which is not a group. Add it to `missing_label` "
            "(--missing-label, repeatable) if it marks a missing level; if it is a group's name, rename the group"
        )


def _merge_named_labels(scheme: Scheme, label: str, groups: Collection[str]) -> str:
    """A name may contain commas, so `label` is read as a list only if its items occur as groups in the library."""
    if not _LIST_SEPARATOR.search(label):
        return label
    items = _split_list(label)
    is_list = (all if " " in label else any)(item in groups for item in items)
    return _get_common_prefix(scheme, items) if is_list else label


def _get_common_prefix(scheme: Scheme, labels: Sequence[str]) -> str:
    """Return the levels that all `labels` share. Raise unless those include the fold."""
    if len(set(labels)) == 1:
        return labels[0]
    columns = zip(*map(scheme.split_levels, labels), strict=False)
    prefix = ".".join(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
    if scheme.get_group(prefix, -1) is None:
        raise FoldbenchError("lists several labels with different folds. Keep one, or remove the domain")
    return prefix
