"""Reference results: known methods on the bundled libraries, and published results on `scop40`."""

import lzma
import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from ..core.arrays import Array
from ..core.exceptions import FoldbenchError, validate_name
from ..core.fields import QueryColumns
from ..core.library import Library
from ..core.metrics import ERRORS_PER_QUERY, compute_sum3
from ..core.result import Result
from ..io.downloads import RemoteFile, fetch_file
from ..ranking.accumulators import compute_sepq_error_counts, create_curve
from .libraries import BUNDLED_LIBRARIES, DATA_DIRECTORY, DOWNLOADED_LIBRARIES, GITHUB_URL

BUNDLED_METHODS = ("blastp", "psiblast", "mmseqs", "diamond", "phmmer", "ssearch", "esm2-8m", "length", "composition")
BUNDLED_PROTOCOLS = {
    "scope1500": ("fold", "superfamily", "remote-fold"),
    "scope-deep": ("fold", "superfamily", "remote-fold", "foldseek"),
}

_PUBLISHED_URL = GITHUB_URL + "rcedgar/reseek_bench3/586e6cc1261f609711600bdbf56a47bb210c1cc8/"
# For each protocol: the pattern of its files' paths, the distances of its relatives, and its fingerprint on scop40.
_PUBLISHED_PROTOCOLS = {
    "remote-fold": ("topcat/{}.scop40.topfold", [2], "7fad72c8e66919764657236ede717317"),
    "lindahl-superfamily": ("topcat/{}.scop40.topsf", [1], "108aca663d4bbf0ec86dc969c6c6b890"),
    "reseek": ("edf/{}.scop40.superfamily", [0, 1], "0f04e4edfc350075b259442dab57af5f"),
}
# For each method: the prefix of its files, and their SHA-256 checksums in the order of `_PUBLISHED_PROTOCOLS`.
_PUBLISHED_METHODS = {
    "dali": (
        "dali",
        "fa66cb8a94369b57ca7f1155ee16f1ff788daf01ebb155ba83cc67337844db9a",
        "c859e46cf09d4d602eb84afef7f10a6f74bf3a675127fe3eb3faac7f628225a9",
        "e62375c34acfcabf08915b69b85e3a51a86aa03108eadc54377435bb904c512f",
    ),
    "tm-align": (
        "tm",
        "2c65c4ec2b802cb32d6096844f974491d20228e29fdb9e00efe99519f17e2590",
        "c193da7112736eb42130d43c6e257ded0f0ca2db90bf4520078f2e36b67b28cb",
        "c4da5046a20500d00106b12ac947eee454e0baa6e29998a6ed66516f3751f692",
    ),
    "foldseek": (
        "foldseek",
        "3c1e961bd5288da7b1fda3fa1669746802178c1fc193a143fb38b9d04bb78726",
        "d666429de1a0f47fcbb4ee1bd8d3ed8011ce4ed326b2f73e939808b042474529",
        "ed7d25b007d61593ba30f0ff8ed67bc5d4e5677df8295551501e03406a15f36b",
    ),
    "reseek": (
        "reseek3_sensitive",
        "696ddc3c615d22b0f195602428c639be714cf8cc15f54a4f25395f23f30352b1",
        "7ee8a63b1ed7bc0f1ca62512ab29225089e94b4cae4f3e88666e829c91fb3fb1",
        "705202e92dc3b2a450649dceb21af60a196f19908d369692d9d0b09b21fbe316",
    ),
    "lol-align": (
        "lol_score_exhaustive",
        "782005d4cca9011fcd15b3092b01708fd1564a91bd10b3f8c066cd6e51acc469",
        "e24b2d2aebcc14cc02f597cf136b8a19e7bd0c51b70c9af39b5874851160fe07",
        "ca37daf48dcccf7e5294a0fd4944a074091953e18750860260d39c9e3494aad9",
    ),
}
_CURVE_POINT_COUNT = 300


class StoredResult(msgspec.Struct):
    """A bundled result, as scripts/build_references.py writes it."""

    fingerprint: str
    metrics: dict[str, Any]
    # The dtype and the values of each query field that has no formula.
    columns: dict[str, tuple[str, list[Any]]]
    facts: dict[str, Any]
    curve: dict[str, list[float]]
    evalue_curve: dict[str, list[float]]
    trusted_score: float | None


def list_references(library_name: str) -> dict[str, tuple[str, ...]]:
    """Return the protocols of each reference of a library. It reads no file."""
    if library_name == "scop40":
        return dict.fromkeys(_PUBLISHED_METHODS, tuple(_PUBLISHED_PROTOCOLS))
    return dict.fromkeys(BUNDLED_METHODS, BUNDLED_PROTOCOLS[library_name]) if library_name in BUNDLED_PROTOCOLS else {}


def load_reference_results(
    library_name: str, protocol: str = "fold", names: Iterable[str] | None = None
) -> dict[str, Result]:
    """Return the references `names`, or all. The caller must compare their fingerprint with that of other results."""
    available = list_references(library_name)
    if not available:
        raise FoldbenchError(
            f"{library_name} has no reference results. Use one of the libraries {', '.join(BUNDLED_PROTOCOLS)}, scop40"
        )
    names = list(available if names is None else names)
    for name in names:
        validate_name(f"reference of {library_name}:", name, available)
        if protocol not in available[name]:
            raise FoldbenchError(
                f"the reference {name!r} of {library_name} has no result under protocol {protocol!r}. "
                f"Use one of: {', '.join(available[name])}"
            )
    if library_name == "scop40":
        library = DOWNLOADED_LIBRARIES[library_name]()
        return {name: _load_published_result(library, protocol, name) for name in names}
    library = BUNDLED_LIBRARIES[library_name]()
    content = lzma.decompress((DATA_DIRECTORY / f"{library_name}.references.json.xz").read_bytes())
    stored = msgspec.json.decode(content, type=dict[str, dict[str, msgspec.Raw]])
    return {
        name: _build_result(library, protocol, msgspec.json.decode(stored[name][protocol], type=StoredResult))
        for name in names
    }


def _build_result(library: Library, protocol: str, stored: StoredResult) -> Result:
    """Convert a bundled reference to a `Result`, with its derived fields."""
    measured = {name: np.array(values, dtype) for name, (dtype, values) in stored.columns.items()}
    return Result(
        library=library.name,
        protocol=protocol,
        fingerprint=stored.fingerprint,
        metrics=stored.metrics,
        columns=QueryColumns.from_measured(measured, library.scheme.name),
        fold_names=library.fold_names,
        scheme=library.scheme.name,
        facts=stored.facts,
        curve={key: np.array(values) for key, values in stored.curve.items()},
        evalue_curve={key: np.array(values) for key, values in stored.evalue_curve.items()},
        trusted_score=stored.trusted_score,
    )


def _load_published_result(library: Library, protocol: str, name: str) -> Result:
    """Download a method's published file for `protocol`, and return its top hits or its pooled curve."""
    pattern, distances, fingerprint = _PUBLISHED_PROTOCOLS[protocol]
    prefix, *checksums = _PUBLISHED_METHODS[name]
    checksum = checksums[list(_PUBLISHED_PROTOCOLS).index(protocol)]
    text = fetch_file(RemoteFile(_PUBLISHED_URL + pattern.format(prefix), checksum)).read_text()
    rows = [line.split("\t") for line in text.splitlines() if not line.startswith("#")][1:]

    group_sizes = [np.bincount(codes)[codes] for codes in library.group_codes]
    relative_counts = np.diff(group_sizes, axis=0, prepend=1)[distances].sum(axis=0)
    is_query = relative_counts > 0
    measured = {
        "id": np.array(library.ids, object)[is_query],
        "label": np.array(library.labels, object)[is_query],
        "length": np.asarray(library.lengths)[is_query],
        "relatives": relative_counts[is_query],
    }
    metrics: dict[str, Any] = {"queries": int(is_query.sum())}
    curve: dict[str, Array] = {}
    if protocol == "reseek":
        pooled_metrics, curve = _parse_pooled_curve(rows, len(library), int(relative_counts.sum()))
        metrics |= pooled_metrics
    else:
        is_correct = _parse_top_hits(rows, lower_is_better=bool(re.search("score_direction=lower", text)))
        measured["top_correct"] = np.array([is_correct[id] for id in measured["id"]])
        metrics["top_hits"] = int(measured["top_correct"].sum())
    return Result(
        library=library.name,
        protocol=protocol,
        fingerprint=fingerprint,
        metrics=metrics,
        columns=QueryColumns.from_measured(measured, library.scheme.name),
        scheme=library.scheme.name,
        facts={"reference": "run and published by Reseek's author, in rcedgar/reseek_bench3"},
        curve=curve,
    )


def _parse_top_hits(rows: list[list[str]], lower_is_better: bool) -> dict[str, bool]:
    """Return whether each query's best relative strictly beats its best wrong target. `.` means that it has none."""

    def parse_score(cell: str) -> float:
        return -math.inf if cell == "." else -float(cell) if lower_is_better else float(cell)

    return {id: parse_score(relative) > parse_score(wrong) for id, relative, wrong in rows}


def _parse_pooled_curve(
    rows: list[list[str]], query_count: int, relative_count: int
) -> tuple[dict[str, float], dict[str, Array]]:
    """Return SEPQ and a subsampled `Result.curve`. A row has a score, its pair counts, and the cumulative counts."""
    scores, _, _, found, wrong = np.array(rows, float).T
    sepq_rows = wrong.searchsorted(compute_sepq_error_counts(query_count), "right") - 1
    sepq = found[sepq_rows] / relative_count
    metrics = {f"sepq_{errors}": float(value) for errors, value in zip(ERRORS_PER_QUERY, sepq, strict=True)}
    metrics["sum3"] = compute_sum3(metrics)
    spaced_rows = wrong.searchsorted(np.geomspace(1, wrong[-1], _CURVE_POINT_COUNT), "right") - 1
    points = np.unique([0, *sepq_rows, *spaced_rows.clip(0)])
    return metrics, create_curve(scores[points], found[points], wrong[points], relative_count, query_count)
