"""The immutable registry that entry points pass down: libraries, formats, protocols and metrics by name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .exceptions import validate_name
from .metrics import Metric
from .protocols import Protocol


@dataclass(frozen=True)
class Registry:
    """Each kind is loaded on first use, by `load_entries(kind)`, so that a run imports only what it needs."""

    load_entries: Callable[[str], Mapping[str, Any]]

    @cached_property
    def libraries(self) -> Mapping[str, Any]:
        """For each name, a path, or a function that returns a path or a `Library`."""
        return self.load_entries("libraries")

    @cached_property
    def formats(self) -> Mapping[str, Any]:
        """For each name, a hit-table `Format`."""
        return self.load_entries("formats")

    @cached_property
    def protocols(self) -> Mapping[str, Protocol]:
        return self.load_entries("protocols")

    @cached_property
    def metrics(self) -> Mapping[str, Metric]:
        return self.load_entries("metrics")

    def get_protocol(self, spec: str | Protocol) -> Protocol:
        """Return the protocol named `spec`, or `spec` itself if it is a `Protocol`."""
        if isinstance(spec, Protocol):
            return spec
        validate_name("protocol", spec, self.protocols)
        return self.protocols[spec]
