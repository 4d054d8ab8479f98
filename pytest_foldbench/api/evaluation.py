"""`evaluate`: measuring a method without pytest."""

from ..core.library import Library, StrPath
from ..core.metrics import DEFAULT_Z_THRESHOLD
from ..core.protocols import Protocol
from ..core.result import Result
from ..core.subsets import validate_same_scheme
from ..evaluation.evaluator import Evaluator, add_training_overlap
from ..evaluation.executors import Executor
from ..io.libraries.loading import load_training_set
from ..registry import get_active_registry
from ..scorers.base import Scorer


def evaluate(
    scorer: Scorer,
    library: Library | StrPath,
    protocol: str | Protocol = "fold",
    workers: int | str | None = None,
    *,
    scheduler: str | None = None,
    z_threshold: float = DEFAULT_Z_THRESHOLD,
    trained_on: Library | StrPath | None = None,
) -> Result:
    """Measure a method, without pytest.

    Parameters
    ----------
    scorer : Scorer
        From `pairwise`, `per_query`, `matrix`, `embeddings`, `classifier`, `hits`, `command` or `programs`.
    library : Library, str or path
        A library, a name such as ``"scope1500"``, or a file that `Library.load` reads.
    protocol : str or Protocol
        Which targets are relatives, and which are wrong.
    workers : int or "auto", optional
        The number of processes to run a Python method on. By default it runs in this one.
    scheduler : str, optional
        The address of a Dask scheduler, in place of `workers`.
    z_threshold : float
        The Z-score above which a top hit counts as confident.
    trained_on : Library, str or path, optional
        The method's training set, which may be a FASTA file without labels. Each query's `seen` then says what it
        shares with that set.

    Returns
    -------
    Result
        The metrics, the measures of each query and the pooled curve.

    Raises
    ------
    FoldbenchError
        For bad input. The message names the input and the fix.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> result = foldbench.evaluate(foldbench.pairwise(lambda query, target: 0), "scope82")
    >>> result.metrics["adjusted_rank"] == result.metrics["chance_adjusted_rank"]
    True
    """
    registry = get_active_registry()
    evaluator = Evaluator(Library.load(library), [registry.get_protocol(protocol)], registry)
    training_set = None if trained_on is None else load_training_set(trained_on, registry.libraries)
    if training_set is not None:
        validate_same_scheme(evaluator.library, training_set)
    [result] = evaluator.evaluate(scorer, Executor(workers, scheduler), z_threshold)
    return result if training_set is None else add_training_overlap(result, evaluator.library, training_set)
