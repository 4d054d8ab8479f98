"""Tolerances and limits: their syntax, their validation and what they allow."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, validate_name
from ..core.messages import quote_value
from ..core.metrics import COST_METRICS, Metric
from ..core.result import Result
from .rules import TOLERANCE_RULES

OFF = "off"
# A library, a protocol, and the metrics that are measured there.
MetricScope = tuple[str, str, Collection[str]]


@dataclass(frozen=True)
class Tolerance:
    """How much worse than its baseline a metric may get. A relative `amount` is in percent."""

    amount: float
    is_relative: bool

    @classmethod
    def from_setting(cls, key: str, setting: Any) -> Tolerance | None:
        """Parse `"2%"` or a number. Return None for `"off"`. Errors name `key`."""
        text = str(setting).strip().lower()
        if setting is None or text == OFF:
            return None
        try:
            amount = float(text.removesuffix("%"))
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise FoldbenchError(
                f"the tolerance {quote_value(setting)} of {key} is not valid. "
                'Write a percentage ("2%"), an amount (5) or "off"'
            )
        return cls(amount, text.endswith("%"))

    def to_setting(self) -> str | float:
        """Return the normal form, as baselines store it."""
        amount = int(self.amount) if self.amount.is_integer() else self.amount
        return f"{amount}%" if self.is_relative else amount

    def scale_percentage(self, factor: float) -> Tolerance:
        """Return a relative tolerance multiplied by `factor`, and an absolute one unchanged."""
        return Tolerance(round(self.amount * factor, 2), is_relative=True) if self.is_relative else self

    def get_allowance(self, metric: str, before: float, query_count: int) -> float:
        """Return the largest loss that passes, given the baseline's value. A percentage allows at least one query."""
        if not (self.is_relative and self.amount):
            return self.amount
        reference = query_count if metric == "unanswered" else before
        minimum = {"top_hits": 1, "unanswered": 1, "found_e0.001": 1, "sensitivity": 1 / query_count}.get(metric, 0)
        return max(abs(reference) * self.amount / 100, minimum)

    def validate_can_fail(self, metric: Metric, columns: Mapping[str, Array] | None = None) -> None:
        """Raise if no value of `metric` can exceed this tolerance, on the queries of `columns` if they are given."""
        low, high = metric.get_bounds(columns)
        if not self.is_relative:
            max_loss, hint = high - low, f'Did you mean "{self.to_setting()}%"? ' if metric.is_share else ""
        elif metric.name == "unanswered":
            max_loss, hint = 100, "100% is all of the queries. "
        else:
            max_loss, hint = 100 if metric.better == "higher" and low >= 0 else math.inf, ""
        if self.amount >= max_loss:
            raise _make_never_fails_error(f"tolerance {self.to_setting()}", metric, columns, hint)


def validate_limit_can_fail(limit: float, metric: Metric, columns: Mapping[str, Array] | None = None) -> None:
    """Raise if no value of `metric` is past `limit`, on the queries of `columns` if they are given."""
    if all(metric.compute_worsening(limit, bound) <= 0 for bound in metric.get_bounds(columns)):
        raise _make_never_fails_error(f"limit {limit}", metric, columns)


def _make_never_fails_error(
    threshold: str, metric: Metric, columns: Mapping[str, Array] | None, hint: str = ""
) -> FoldbenchError:
    low, high = metric.get_bounds(columns)
    bounds = f"lies between {low} and {round(high, 2)}" if high < math.inf else f"is at least {low}"
    scope, narrowing = (" on this library", "narrow its key to another library, ") if columns else ("", "")
    return FoldbenchError(
        f"the {threshold} of {metric.name} can never fail: {metric.name} {bounds}{scope}. "
        f"{hint}Tighten it, {narrowing}or turn it off"
    )


def apply_default_tolerances(
    stated: Mapping[str, Any], result: Result, metrics: Mapping[str, Metric]
) -> dict[str, Any]:
    """Return the tolerances in force for the metrics and costs of `result`."""
    defaults = {
        name: TOLERANCE_RULES[name].label if name in TOLERANCE_RULES else _normalize_tolerance(name, metric.tolerance)
        for name, metric in metrics.items()
        if name in TOLERANCE_RULES or metric.tolerance is not None
    }
    return {
        name: value for name, value in {**defaults, **stated}.items() if name in result.metrics or name in COST_METRICS
    }


def list_gated_metrics(in_force: Mapping[str, Any]) -> list[str]:
    """Return the metrics whose tolerance is not "off"."""
    return [name for name, setting in in_force.items() if setting != OFF]


def _normalize_tolerance(name: str, setting: Any) -> str | float:
    tolerance = Tolerance.from_setting(name, setting)
    return tolerance.to_setting() if tolerance else OFF


def parse_tolerance_lines(lines: Iterable[str]) -> dict[str, str]:
    """Parse lines such as `adjusted_rank = 2%` into a mapping from key to tolerance."""
    tolerances: dict[str, str] = {}
    for line in lines:
        key, equals, value = line.partition("#")[0].partition("=")
        if bool(key.strip()) != bool(equals):
            raise FoldbenchError(
                f"the tolerance {quote_value(line)} is not valid. Write METRIC=X, as in adjusted_rank=2% "
                "(in a TOML file, a list of such strings)"
            )
        if (key := key.strip()) and tolerances.setdefault(key, value.strip()) != value.strip():
            raise FoldbenchError(f"the tolerance of {key!r} is set twice, with different values. Keep one")
    return tolerances


@dataclass(frozen=True)
class ThresholdKey:
    """`metric`, `library:metric` or `library:protocol:metric`."""

    library: str | None
    protocol: str | None
    metric: str

    @classmethod
    def from_text(
        cls, key: str, libraries: Collection[str], protocols: Collection[str], metrics: Mapping[str, Metric]
    ) -> ThresholdKey:
        """Raise on an unknown library, protocol or metric, since such a key would gate nothing."""
        *qualifiers, metric = (part.strip() for part in str(key).split(":"))
        gateable = [name for name, known in metrics.items() if known.better]
        if len(qualifiers) > 2:
            raise FoldbenchError(f"the key {key!r} has too many parts. Write library:protocol:metric")
        metric = "top_hits" if metric == "T" else metric  # as tables call it
        validate_name("metric to gate:", metric, gateable)
        for part, kind, known in zip(qualifiers, ("library", "protocol"), (libraries, protocols), strict=False):
            validate_name(f"{kind} in the key {key!r}:", part, sorted(known))
        library, protocol, *_ = *qualifiers, None, None
        return cls(library, protocol, metric)

    def is_applicable(self, library: str, protocol: str) -> bool:
        return self.library in (None, library) and self.protocol in (None, protocol)

    def select_scopes(self, scopes: Sequence[MetricScope]) -> list[MetricScope]:
        return [scope for scope in scopes if self.is_applicable(*scope[:2]) and self.metric in scope[2]]

    def __str__(self) -> str:
        return ":".join(filter(None, (self.library, self.protocol, self.metric)))


@dataclass(frozen=True)
class ThresholdResolver:
    """Validates threshold keys against the known names, and selects those of one library and protocol."""

    libraries: Collection[str]
    protocols: Collection[str]
    metrics: Mapping[str, Metric]

    def resolve_tolerances(
        self, layers: Iterable[Mapping[str, Any]], library: str, protocol: str
    ) -> dict[str, str | float]:
        """Return the stated tolerances. A later layer wins, and within a layer the most specific key."""
        resolved: dict[str, str | float] = {}
        for layer in layers:
            for key, setting in self._parse_keys(layer):
                value = _normalize_tolerance(key.metric, setting)
                if key.is_applicable(library, protocol):
                    resolved[key.metric] = value
        for name, metric in self.metrics.items():
            if tolerance := Tolerance.from_setting(name, resolved.get(name, metric.tolerance)):
                tolerance.validate_can_fail(metric)
        return resolved

    def resolve_limits(self, thresholds: Mapping[str, Any], library: str, protocol: str) -> dict[str, float]:
        """Return the limits by metric. The most specific key wins."""
        resolved = {}
        for key, limit in self._parse_keys(thresholds):
            if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not math.isfinite(limit):
                raise FoldbenchError(f"the limit of {key.metric} must be a number, not {quote_value(limit)}")
            metric = self.metrics[key.metric]
            if metric.is_share and not 0 <= float(limit) <= 1:
                raise FoldbenchError(f"{key.metric} lies between 0 and 1, and its limit of {limit} must too")
            value = int(limit) if isinstance(limit, numbers.Integral) else float(limit)
            validate_limit_can_fail(value, metric)
            if key.is_applicable(library, protocol):
                resolved[key.metric] = value
        return resolved

    def validate_keys_match(self, thresholds: Mapping[str, Any], scopes: Sequence[MetricScope]) -> None:
        """Raise if a key matches no (library, protocol, metric) of `scopes`."""
        for key, _ in self._parse_keys(thresholds):
            if scopes and not key.select_scopes(scopes):
                raise FoldbenchError(
                    f"the threshold {str(key)!r} applies to no library and protocol that is measured. "
                    "Correct its key, or remove it"
                )

    def validate_limit_scopes(self, limits: Mapping[str, Any], scopes: Sequence[MetricScope]) -> None:
        """Raise if a limit matches several of `scopes`, whose values are on different scales."""
        for key, _ in self._parse_keys(limits):
            if len(covered := key.select_scopes(scopes)) > 1:
                library, protocol, _ = covered[0]
                narrowed = ThresholdKey(
                    library, protocol if len({scope[1] for scope in scopes}) > 1 else None, key.metric
                )
                raise FoldbenchError(
                    f"the limit on {key.metric} would span several libraries or protocols. "
                    f'Narrow its key, as in "{narrowed}"'
                )

    def _parse_keys(self, layer: Mapping[str, Any]) -> list[tuple[ThresholdKey, Any]]:
        """Return (key, value) pairs, with the most specific keys last."""
        keyed = [
            (ThresholdKey.from_text(key, self.libraries, self.protocols, self.metrics), value)
            for key, value in layer.items()
        ]
        return sorted(keyed, key=lambda pair: (pair[0].library is not None, pair[0].protocol is not None))
