"""Formatting users' values for messages and tables."""

from collections import Counter
from collections.abc import Iterable

_MAX_QUOTED_LENGTH = 80


def format_names(names: Iterable[object], max_count: int = 3, *, quote: bool = True) -> str:
    """List the first `max_count` names, and count the rest."""
    names = list(names)
    shown = ", ".join(map(quote_value if quote else str, names[:max_count]))
    return shown if len(names) <= max_count else f"{shown} and {len(names) - max_count:,} more"


def format_duplicates(names: Iterable[object]) -> str:
    """Return `format_names` of the names that occur more than once, which is "" if there are none."""
    return format_names(name for name, count in Counter(names).items() if count > 1)


def quote_value(value: object) -> str:
    """Return the value's repr, truncated. A subclass of str, such as numpy's, is shown as a plain string."""
    text = repr(str(value) if isinstance(value, str) else value)
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[: _MAX_QUOTED_LENGTH - 4]}...{text[-1]}"


def escape_controls(text: str) -> str:
    """Escape control characters, so that an id or a name can't drive the terminal or break a table's row."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
