"""The named libraries. Bundled ones come from scripts/build_libraries.py and never change.

The others are downloaded from their publishers on first use, with a checksum or a truncation check for each file.
"""

import gzip
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.domain import LazyExtra
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.protocols import Protocol
from ..io.downloads import RemoteFile, fetch_file
from ..io.libraries.extras import InvalidArchiveError, extract_cached, match_files, read_extra
from ..io.libraries.fasta import read_fasta
from ..io.libraries.loading import load_library

DATA_DIRECTORY = Path(__file__).parent / "data"


def _load_bundled_library(name: str) -> Library:
    text = gzip.decompress((DATA_DIRECTORY / f"{name}.tsv.gz").read_bytes()).decode()
    rows = (line.split("\t") for line in text.splitlines())
    ids, labels, names, sequences, structures = zip(*rows, strict=True)
    return Library(
        name,
        ids,
        labels,
        sequences=sequences,
        extras={"secondary_structure": structures},
        fold_names={".".join(label.split(".")[:2]): fold for label, fold in zip(labels, names, strict=True)},
    )


BUNDLED_LIBRARIES = {
    name: partial(_load_bundled_library, name) for name in ("scope1500", "scope82", "scope-deep", "scope-edge")
}


def load_identities(library_name: str, protocol: Protocol) -> dict[str, float] | None:
    """Return each domain's highest sequence identity (0 to 1) to a relative, or None unless the library is bundled."""
    if library_name not in BUNDLED_LIBRARIES:
        return None
    # A row for each domain, and a column for each distance. A cell is empty if there is no such relative.
    text = gzip.decompress((DATA_DIRECTORY / f"{library_name}.identities.tsv.gz").read_bytes()).decode()
    rows = (line.split("\t") for line in text.splitlines())
    return {
        id: max(identities)
        for id, cells in zip(BUNDLED_LIBRARIES[library_name]().ids, rows, strict=True)
        if (identities := [float(cells[distance]) for distance in protocol.distances if cells[distance]])
    }


GITHUB_URL = "https://raw.githubusercontent.com/"
_SCOP40_LABELS = RemoteFile(
    GITHUB_URL + "steineggerlab/foldseek-analysis/1737c718bfafd9f6ac300fb6a0ddde6330166202"
    "/scopbenchmark/data/scop_lookup.fix.tsv",
    "35a09c180af6c224287330e474b02469da58d03cf3efb771f49327f250aa6453",
)
_SCOP40_SEQUENCES = RemoteFile(
    GITHUB_URL + "rcedgar/reseek_bench/38e8119d3a25d00b2a762f03b20ab20e03ab852e/data/scop40.fa",
    "9e1d8cdf9223169ea614b5ba3b5b3882e8dc48edabaec8a18c99d4590b0f8ff5",
)
_SCOP40_3DI = RemoteFile(
    GITHUB_URL + "rcedgar/null_model2/a6ed5091e508865d9964c527c3672f9f29ce35a3/data/scop40.3di.fa",
    "5f81cfc00d6322e17ae0ebcc5db7290d2b2dc1b062d7d9efdaf0a13ed6e4d616",
)
# The lengths of the 3Di strings of the five domains that have no sequence. They stay, so that others' tables fit.
_SCOP40_UNKNOWN = {"d1qdma1": 77, "d1jqga2": 92, "d1ayea2": 94, "d1kwma2": 95, "d1ldtl_": 46}
_SCOP40_STRUCTURES = "https://wwwuser.gwdg.de/~compbiol/foldseek/scop40pdb.tar.gz"

# No checksums are published for the rest. The smallest of these sets has over 10,000 domains.
_MIN_DOMAINS = 10_000
_ASTRAL = "https://scop.berkeley.edu/downloads/scopeseq-{0}/astral-scopedom-seqres-gd-sel-gs-bib-40-{0}.fa"
_ASTRAL_SIZES = {"2.06": 13_760}
_CATH = "https://download.cathdb.info/cath/releases/all-releases/v4_3_0/"
_CATH_S20 = _CATH + "non-redundant-data-sets/cath-dataset-nonredundant-S20-v4_3_0"
_USE_SCOP40 = "The library scop40 (SCOPe 2.01 at 40% identity) comes from another host"


def _load_scop40() -> Library:
    table = load_library(fetch_file(_SCOP40_LABELS), {})
    sequences = {record.id: record.text for record in read_fasta(fetch_file(_SCOP40_SEQUENCES))}
    sequences |= {id: "X" * length for id, length in _SCOP40_UNKNOWN.items()}
    extras = {
        "3di": LazyExtra(_read_scop40_3di, table.ids, "scop40"),
        "structure": LazyExtra(partial(_read_structures, _SCOP40_STRUCTURES), table.ids, "scop40"),
    }
    return Library("scop40", table.ids, table.labels, sequences=[sequences[id] for id in table.ids], extras=extras)


def _read_scop40_3di(ids: Sequence[str]) -> Sequence[str] | Sequence[Path]:
    return read_extra("3di", fetch_file(_SCOP40_3DI), ids)


def _read_structures(url: str, ids: Sequence[str]) -> list[Path]:
    """Download and extract the archive at `url`, and return the structure file of each of `ids`."""
    archive = fetch_file(RemoteFile(url, find_problem=_find_archive_problem))
    files = _extract_download(archive)
    try:
        return match_files("structure", archive, files, ids)
    except FoldbenchError as error:
        # The archive stays cached: it is complete, so another download would most likely be identical.
        raise FoldbenchError(f"{error}. If that file is not the published one, delete it to fetch it again") from None


def _extract_download(archive: Path) -> list[Path]:
    """The version omits timestamps, because they change whenever CI restores the cache."""
    return extract_cached(archive, archive.name, [archive.stat().st_size])


def _find_archive_problem(path: Path) -> str | None:
    """Extraction reads to the end of the archive, and so verifies the compression's checksum."""
    try:
        _extract_download(path)
    except InvalidArchiveError as error:
        return str(error).partition(". ")[0]
    return None


def _load_scope40(release: str) -> Library:
    remote = RemoteFile(
        _ASTRAL.format(release), find_problem=partial(_find_astral_problem, release), blocked_hint=_USE_SCOP40
    )
    return load_library(fetch_file(remote), {})


def _find_astral_problem(release: str, path: Path) -> str | None:
    """The file is sorted by label, and so ends with the newest folds of class g."""
    content = path.read_bytes()
    folds = re.findall(rb"(?m)^>\S+ ([a-z])\.(\d+)\.", content)
    # Releases 2.01 and 2.06 end with these, and later folds get higher numbers.
    last_fold = 93 if release < "2.06" else 97
    if len(folds) < _ASTRAL_SIZES.get(release, _MIN_DOMAINS):
        return f"it is cut short, with only {len(folds):,} domains"
    if not any(letter == b"g" and int(number) >= last_fold for letter, number in folds):
        return f"it is cut short before fold g.{last_fold}, with {len(folds):,} domains"
    return _find_truncated_record(content)


def _load_cath() -> Library:
    """Each of the two files is checked for truncation against the other."""
    fasta = RemoteFile(
        f"{_CATH_S20}.fa",
        find_problem=partial(_find_cath_fasta_problem, []),
        blocked_hint=_USE_SCOP40,
    )
    listing = RemoteFile(
        _CATH + "cath-classification-data/cath-domain-list-v4_3_0.txt",
        find_problem=partial(_find_cath_list_problem, _parse_cath_fasta_ids(fetch_file(fasta).read_bytes())),
        blocked_hint=_USE_SCOP40,
    )
    labels = fetch_file(listing)
    sequences = fetch_file(
        replace(fasta, find_problem=partial(_find_cath_fasta_problem, _parse_cath_list_ids(labels.read_bytes())))
    )
    library = load_library(sequences, {}, labels=labels, scheme="cath")
    library.extras["structure"] = LazyExtra(
        partial(_read_structures, f"{_CATH_S20}.pdb.tgz"), library.ids, "cath-s20-4.3"
    )
    return library


def _find_cath_fasta_problem(listed: list[bytes], path: Path) -> str | None:
    """The file is sorted by id and drawn from all of CATH, so few listed domains come after its last."""
    ids = _parse_cath_fasta_ids(content := path.read_bytes())
    if len(ids) < _MIN_DOMAINS or sum(map(max(ids).__lt__, listed)) > 0.02 * len(listed):
        return f"it is cut short, with only {len(ids):,} domains"
    return _find_truncated_record(content)


def _find_cath_list_problem(needed: list[bytes], path: Path) -> str | None:
    missing = set(needed).difference(_parse_cath_list_ids(path.read_bytes()))
    return f"it is cut short, and lacks {len(missing):,} domains" if missing else None


def _parse_cath_fasta_ids(fasta: bytes) -> list[bytes]:
    return re.findall(rb"(?m)^>cath\|[^|]*\|(\w+)", fasta)


def _parse_cath_list_ids(domain_list: bytes) -> list[bytes]:
    """Return the ids of the complete lines."""
    return re.findall(rb"(?m)^(\w+)[ \t].*\n", domain_list)


def _find_truncated_record(fasta: bytes) -> str | None:
    """Return a problem if the last record lacks its sequence or its final newline, or else None."""
    last_header = fasta.rfind(b"\n>") + 1
    is_finished = fasta.endswith(b"\n") and fasta.count(b"\n", last_header) > 1
    return None if is_finished else "it is cut short in its last record"


DOWNLOADED_LIBRARIES: dict[str, Callable[[], Library]] = {
    "scop40": _load_scop40,
    **{f"scope40-2.0{minor}": partial(_load_scope40, f"2.0{minor}") for minor in range(1, 9)},
    "cath-s20-4.3": _load_cath,
}
