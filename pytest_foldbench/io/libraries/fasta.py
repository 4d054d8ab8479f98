"""FASTA files, with the headers that ASTRAL, CATH and benchmarks write."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core import input_limits
from ...core.exceptions import FoldbenchError
from ...core.labels import LINEAGE, is_dotted
from ...core.messages import quote_value
from ..files import read_lines
from ..ids import CATH_ID, ECOD_ID

# Saved libraries state their scheme in this form, in a table's comment or as the third word of a FASTA header.
SCHEME_ATTRIBUTE = re.compile(r"(?:# )?scheme=(\w+)\W*")
# The third word of a header in Pfam-A.fasta: the family's accession, version and name.
_PFAM_FAMILY = re.compile(r"(PF\d+)(?:\.\d+)?;([^;]*);?")
_MAX_TITLE_LINES = 100


@dataclass(slots=True)
class Record:
    """One record of a FASTA file."""

    id: str
    # What follows the id: a label after a slash, then the header's other words.
    words: list[str]
    text: str = ""
    has_blanks: bool = False
    # Whether a line that was taken for a comment is one word, as part of the text would be.
    has_bare_comment: bool = False


def read_fasta(path: Path) -> list[Record]:
    """Return the records of a FASTA file, which may have a title and comments."""
    records: list[Record] = []
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):
        line = line.strip(" \t\r")
        if line.startswith(">"):
            record = _parse_header(line[1:].split())
            if record is None:
                raise FoldbenchError(f"{path}, line {number}: the header has no id. Add one")
            if (first := first_lines.setdefault(record.id, number)) != number:
                raise FoldbenchError(
                    f"{path}, line {number}: repeated id {quote_value(record.id)}, first on line {first}. Keep one"
                )
            records.append(record)
            if len(records) > input_limits.DOMAINS:
                raise FoldbenchError(f"{path} is over the limit of {input_limits.DOMAINS:,} domains")
        elif records and not line.startswith((";", "#")):
            words = line.split()
            records[-1].text += "".join(words)
            records[-1].has_blanks |= len(words) > 1
            if len(records[-1].text) > input_limits.SEQUENCE_LENGTH:
                raise FoldbenchError(
                    f"{path}, line {number}: {quote_value(records[-1].id)} is over the limit of "
                    f"{input_limits.SEQUENCE_LENGTH:,} residues"
                )
        elif records:
            records[-1].has_bare_comment |= " " not in line
        elif number > _MAX_TITLE_LINES:
            break
    if not records:
        raise FoldbenchError(f"{path} is not a FASTA file: no line near its top starts with '>'")
    return records


def read_sequences(path: Path) -> list[Record]:
    """Call `read_fasta`, and validate that each record is a non-empty sequence of letters."""
    records = read_fasta(path)
    for record in records:
        record.text = record.text.removesuffix("*")
        if not record.text:
            raise FoldbenchError(f"{path}: {quote_value(record.id)} has no sequence. Add it or remove the record")
        if not (record.text.isascii() and record.text.isalpha()):
            invalid = next(letter for letter in record.text if not (letter.isascii() and letter.isalpha()))
            raise FoldbenchError(
                f"{path}: the sequence of {quote_value(record.id)} holds {invalid!r}, which is no residue. Remove it"
            )
    return records


def parse_header_labels(
    path: Path | None, records: Sequence[Record], scheme: str | None
) -> tuple[dict[str, str], dict[str, str], str | None]:
    """Return the labels by id, the names of the folds, and the scheme if the user or the headers state it."""
    if _PFAM_FAMILY.fullmatch("".join(records[0].words[1:2])):
        matches = {record.id: _PFAM_FAMILY.fullmatch("".join(record.words[1:2])) for record in records}
        names = {match[1]: match[2] for match in matches.values() if match}
        return {id: match[1] if match else "" for id, match in matches.items()}, names, scheme or "flat"
    labels = {record.id: record.words[0] if record.words else "" for record in records}
    if not scheme and (attribute := SCHEME_ATTRIBUTE.fullmatch("".join(records[0].words[1:2]))):
        scheme = attribute[1]
    if not scheme and not has_header_labels(records) and (described := next(filter(_has_description, records), None)):
        raise FoldbenchError(
            f"{path}: what follows {quote_value(described.id)} in its header looks like a description, not a label. "
            'Name a label file (--labels, or `labels` in a TOML spec), or set `scheme` to "flat" if '
            "each header's second word is a fold's name"
        )
    return labels, {}, scheme


def has_header_labels(records: Sequence[Record]) -> bool:
    """Return whether the headers have labels, as opposed to descriptions or only ids."""
    third_word = "".join(records[0].words[1:2])
    words = {record.words[0] for record in records if record.words}
    return bool(
        _PFAM_FAMILY.fullmatch(third_word)
        or SCHEME_ATTRIBUTE.fullmatch(third_word)
        or any(is_dotted(word) or LINEAGE.fullmatch(word) for word in words)
        or (words and not any(map(_has_description, records)))
    )


def _has_description(record: Record) -> bool:
    """A flat label is one word, and a number or `length=80` there is more likely a description."""
    return len(record.words) > 1 or re.match(r"\d+$|\w+=", "".join(record.words)) is not None


def is_fasta(path: Path) -> bool:
    """Return whether a line near the top of the file starts with `>`."""
    for number, line in read_lines(path):
        if line.lstrip().startswith(">"):
            return True
        if number > _MAX_TITLE_LINES:
            break
    return False


def format_fasta(records: Iterable[tuple[str, str]]) -> str:
    """Return the FASTA text of (header, sequence) pairs."""
    return "".join(f">{header}\n{text}\n" for header, text in records)


def _parse_header(words: list[str]) -> Record | None:
    """Return a record without text for a header's `words`, or None if there are none."""
    if not words:
        return None
    if published := CATH_ID.fullmatch(words[0]) or ECOD_ID.fullmatch(words[0]):
        return Record(published[1], [word for word in words[1:] if word != "|"])
    id, _, label = words[0].rpartition("/")
    return Record(id, [label, *words[1:]]) if id and is_dotted(label) else Record(words[0], words[1:])
