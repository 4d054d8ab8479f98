"""Formatting of metric values, for messages and tables."""

from typing import Any

from .metrics import BUILT_IN_METRICS


def get_metric_label(metric: str) -> str:
    return (metric in BUILT_IN_METRICS and BUILT_IN_METRICS[metric].label) or metric


def get_short_label(metric: str) -> str:
    return (metric in BUILT_IN_METRICS and BUILT_IN_METRICS[metric].short_label) or get_metric_label(metric)


def is_count(metric: str, value: Any) -> bool:
    """Return whether `value` is a count. The mean of a count over repeats is one too, although it is a float."""
    return isinstance(value, int) or (metric in BUILT_IN_METRICS and BUILT_IN_METRICS[metric].summary == "sum")


def format_value(metric: str, value: Any, extra_digits: int = 0) -> str:
    """Format a value with the metric's usual precision plus `extra_digits`. None gives ""."""
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    if is_count(metric, value):
        return f"{value:.{1 + extra_digits}f}"
    if abs(value) >= 10 or (metric in BUILT_IN_METRICS and BUILT_IN_METRICS[metric].minimum >= 1):
        return f"{value:.{(2 if abs(value) < 10 else 1) + extra_digits}f}"
    return f"{value:.{3 + extra_digits}f}" if value == 0 or abs(value) >= 0.001 else f"{value:.{2 + extra_digits}g}"


def format_distinct_values(metric: str, first: Any, second: Any) -> tuple[str, str]:
    """Format two values with enough digits to distinguish them."""
    digits = next((n for n in range(12) if format_value(metric, first, n) != format_value(metric, second, n)), 0)
    return format_value(metric, first, digits), format_value(metric, second, digits)


def format_duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.{1 if seconds < 100 else 0}f}s"


def format_percent_change(amount: float) -> str:
    return f"{amount:+.1%}" if amount else "0.0%"
