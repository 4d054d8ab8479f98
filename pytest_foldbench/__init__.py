"""Measure fold-recognition and homology search methods, and fail the build when one gets worse.

Names load on first use: pytest imports this package on every start, and must not import numpy then.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.comparison import Comparison as Comparison
    from .api.comparison import compare as compare
    from .api.comparison import load_references as load_references
    from .api.evaluation import evaluate as evaluate
    from .core.domain import Domain as Domain
    from .core.exceptions import FoldbenchError as FoldbenchError
    from .core.fields import Query as Query
    from .core.library import Library as Library
    from .core.metrics import Metric as Metric
    from .core.protocols import PROPELLERS as PROPELLERS
    from .core.protocols import ROSSMANN_LIKE as ROSSMANN_LIKE
    from .core.protocols import Protocol as Protocol
    from .core.result import Result as Result
    from .io.hits.schema import Format as Format
    from .plugin.method import method as method
    from .scorers import programs as programs
    from .scorers.base import Scorer as Scorer
    from .scorers.classifier import classifier as classifier
    from .scorers.command import command as command
    from .scorers.embeddings import embeddings as embeddings
    from .scorers.functions import pairwise as pairwise
    from .scorers.functions import per_query as per_query
    from .scorers.hits import hits as hits
    from .scorers.matrix import matrix as matrix
    from .scorers.neighbors import neighbors as neighbors

_MODULE_BY_NAME = {
    "Comparison": "api.comparison",
    "Domain": "core.domain",
    "FoldbenchError": "core.exceptions",
    "Format": "io.hits.schema",
    "Library": "core.library",
    "Metric": "core.metrics",
    "PROPELLERS": "core.protocols",
    "Protocol": "core.protocols",
    "Query": "core.fields",
    "ROSSMANN_LIKE": "core.protocols",
    "Result": "core.result",
    "Scorer": "scorers.base",
    "classifier": "scorers.classifier",
    "command": "scorers.command",
    "compare": "api.comparison",
    "embeddings": "scorers.embeddings",
    "evaluate": "api.evaluation",
    "hits": "scorers.hits",
    "load_references": "api.comparison",
    "matrix": "scorers.matrix",
    "method": "plugin.method",
    "neighbors": "scorers.neighbors",
    "pairwise": "scorers.functions",
    "per_query": "scorers.functions",
}
__all__ = ["programs"]
__all__.extend(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name == "programs":
        return import_module(".scorers.programs", __name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted(__all__)
