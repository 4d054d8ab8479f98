"""Resolution of the ids that programs write to the ids of a library."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from ..core.domain import get_alternative_id
from ..core.exceptions import FoldbenchError
from ..core.messages import format_names, quote_value
from .files import COMPRESSION_SUFFIX_PATTERN

# As in `cath|4_3_0|1oaiA00/561-619` and `domain|1oaiA00|4_3_0`.
# HDF5 allows no slash in a name, so there the range follows an underscore.
CATH_ID = re.compile(r"(?:cath\|[^|]*|domain(?=\|[^|]+\|))\|(\d\w{4}\d\d(?=_-?\d)|[^|/]+).*")
# As in `ECOD_000123456_e1abcA1`, from ECOD's databases for HH-suite.
ECOD_ID = re.compile(r"ECOD_\d+_(\S+)")
# A decoration is text that a program adds to an id. Each pattern's groups, joined, are the id without one.
_DECORATIONS = [
    re.compile(pattern)
    for pattern in (
        r"""[\s"'>\ufeff]*(\S.*?)[\s"']*""",
        r"(\S+)\s.*",  # a FASTA header's description
        rf"(?i)(.+)\.(?:{COMPRESSION_SUFFIX_PATTERN}|pdb|ent|cif|mmcif|bcif|fa|faa|fasta|a3m|hhm|hmm)",
        r"(.+)_MODEL_\d+",
        r"(.+)_(?:[A-Za-z0-9]|[A-Za-z]{2})",  # a chain
        r"(.+):[\w,]{0,9}",  # US-align's chain
        r"(\w{4})-(\w)",  # DALI's chain
        CATH_ID,
        ECOD_ID,
        r"(?:sp|tr|gi|lcl|pdb|ref|gb|emb|dbj)\|([^|]+).*",
        r"([^/]+)/[^/]+",  # a label or a range
        r"(.+)_[a-l]_\d+_\d+_\d+",  # a SCOPe label, as ProtT5 writes it
        r".*[/\\]((?=[^/\\]*[A-Za-z])[^/\\]+)",  # a directory
    )
]
_EXTENSION = re.compile(r"\.[^\W_]{1,4}$")
_MAX_DECORATED_LENGTH = 300
_MAX_DECORATION_COUNT = 5


class IdResolver:
    """Maps a written id to a position: by exact match, by stripping decorations, or by an alias, in that order."""

    def __init__(self, positions: Mapping[str, int]) -> None:
        self.positions = positions

    def can_resolve(self, written: str) -> bool:
        """Return whether `written` matches at least one known id."""
        return written in self.positions or bool(self._find_matches(written))

    def find_position(self, written: str) -> int | None:
        """Return the position of the known id that `written` matches, or None. Raise if it matches several."""
        if written in self.positions:
            return self.positions[written]
        matches = sorted(self._find_matches(written))
        if len(matches) > 1:
            hint = "Write the ids as the library does"
            if len({id.rpartition(".")[0] or id for id in matches}) == 1:
                hint = "The program took the end of the id for a file extension: add .pdb to the files' names and rerun"
            raise FoldbenchError(f"the id {quote_value(written)} could be {format_names(matches)}. {hint}")
        return self.positions[matches[0]] if matches else None

    def match_rows(self, written: Sequence[str], source: object) -> tuple[dict[int, int], list[str]]:
        """Return {position: index in `written`}, and the ids that match nothing. An exact match takes precedence."""
        rows = {self.positions[id]: row for row, id in enumerate(written) if id in self.positions}
        exact_positions, unknown_ids = set(rows), []
        for row, id in enumerate(written):
            position = self.find_position(id)
            if position is None:
                unknown_ids.append(id)
            elif position not in exact_positions and rows.setdefault(position, row) != row:
                first = quote_value(written[rows[position]])
                raise FoldbenchError(f"{first} and {quote_value(id)} in {source} are both one domain. Keep one")
        return rows, unknown_ids

    @cached_property
    def aliases(self) -> dict[str, set[str]]:
        """The spellings that programs rewrite known ids to, each with the ids that it could stand for."""
        aliases = defaultdict(set)
        for id in self.positions:
            if "." in id or "|" in id or "/" in id:
                for alias in _generate_aliases(id):
                    aliases[alias].add(id)
        return dict(aliases)

    def _find_matches(self, written: str) -> set[str]:
        """Strip decorations one at a time. If that gives no known id, return the ids of the least stripped alias."""
        matches: set[str] = set()
        alias_matches = self.aliases.get(written, set())
        spellings = {written} if len(written) <= _MAX_DECORATED_LENGTH else set()
        for _ in range(_MAX_DECORATION_COUNT):
            steps = {(spelling, stripped) for spelling in spellings for stripped in _strip_decoration(spelling)}
            alias_matches = alias_matches or {
                id
                for spelling, stripped in steps
                for id in self.aliases.get(stripped, ())
                # `d1dy9_2` is ProtT5's `d1dy9.2`, and not a chain of `d1dy9.1`.
                if not (spelling[:-1] == f"{stripped}_" and spelling[-1].isdigit())
            }
            spellings = {stripped for _, stripped in steps}
            matches |= spellings & self.positions.keys()
            spellings -= matches  # `x_A.pdb` is `x_A`, even if `x` is known too
        return matches or alias_matches


def _generate_aliases(id: str) -> Iterator[str]:
    """Yield the spellings that known programs rewrite the library's `id` to."""
    if "|" in id:  # MMseqs2 and `makeblastdb -parse_seqids` report `sp|P12345|X` as `P12345`
        yield from _strip_decoration(id)
    for spelling in {id, get_alternative_id(id)}:
        yield re.sub("[./]", "_", spelling)  # ProtT5
        yield _EXTENSION.sub("", spelling)  # Foldseek, for a file that is named by the id alone


def _strip_decoration(id: str) -> Iterator[str]:
    """Yield each spelling that results from removing one decoration."""
    if (alternative := get_alternative_id(id)) != id:
        yield alternative
    for decoration in _DECORATIONS:
        if (match := decoration.fullmatch(id)) and (stripped := "".join(match.groups())) != id:
            yield stripped
