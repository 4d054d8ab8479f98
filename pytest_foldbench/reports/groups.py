"""Partitions of a result's queries, for `--by`: by a stored field, or by a mapping from ids to group names."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from ..core import input_limits
from ..core.arrays import Array
from ..core.exceptions import FoldbenchError
from ..core.library import Library
from ..core.messages import format_names, quote_value
from ..core.registry import Registry
from ..core.result import Result
from ..datasets.libraries import load_identities
from ..gate.breakdown import group_by_class, group_by_length
from ..io.delimited import TableSample, is_blank_row, is_comment, join_multiline_rows, split_row
from ..io.files import read_lines

GROUPINGS = ("class", "length", "seen", "identity")
GroupSpec = str | os.PathLike[str] | Mapping[str, str]
# Group name to a mask of shape (queries,), in `by_id` order.
Groups = dict[str, Array]
_MAX_GROUP_COUNT = 200
# In percent. A bin includes its upper edge.
_IDENTITY_BIN_EDGES = (0, 10, 15, 20, 25, 30, 40, 100)


def group_queries(by: GroupSpec, results: Mapping[str, Result], registry: Registry) -> dict[str, Groups]:
    """Return the non-empty groups of each method. `by` is one of `GROUPINGS`, a groups file, or a dict."""
    if hasattr(by, "items"):  # a dict or a series, where NaN is a missing value
        by = {id: name for id, name in by.items() if name == name}
    if by == "seen":
        # A method without `trained_on` takes the first trained method's groups, so that the two can be compared.
        own_groups = {method: result.overlap_masks for method, result in results.items()}
        if not (default := next(filter(None, own_groups.values()), None)):
            raise FoldbenchError(
                "no method has `trained_on`, which grouping by seen needs. Declare it and measure again"
            )
        return {method: groups or default for method, groups in own_groups.items()}
    result = max(results.values(), key=lambda result: len(result.columns))
    if by == "class":
        if not (groups := group_by_class(result)):
            raise FoldbenchError(f"the labels of {result.library} have no classes. Group by a file of ids and names")
    elif by == "length":
        if not (groups := group_by_length(result)):
            raise FoldbenchError(f"{result.library} has no sequences, which grouping by length needs")
    elif by == "identity":
        groups = _group_by_identity(result, registry)
    else:
        groups = _group_by_mapping(by, result, registry)
    return dict.fromkeys(results, groups)


def _group_by_identity(result: Result, registry: Registry) -> Groups:
    """Bin the queries by their sequence identity to the closest relative under the result's protocol."""
    query_ids = result.by_id["id"].tolist()
    protocol = registry.protocols.get(result.protocol)
    identities = load_identities(result.library, protocol) if protocol else None
    if identities is None or not identities.keys() >= set(query_ids):
        raise FoldbenchError(
            f"there are no identities for {result.library}, {result.protocol}: only bundled libraries have them, "
            "under a registered protocol. Group by a file of ids and group names"
        )
    bin_indices = np.digitize(
        [identities[id] for id in query_ids], np.array(_IDENTITY_BIN_EDGES[1:-1]) / 100, right=True
    )
    names = [f"{low}-{high}%" for low, high in pairwise(_IDENTITY_BIN_EDGES)]
    return {names[index]: bin_indices == index for index in np.unique(bin_indices)}


def _group_by_mapping(by: GroupSpec, result: Result, registry: Registry) -> Groups:
    """A query that `by` doesn't list is in no group."""
    query_ids = result.by_id["id"].tolist()
    known_ids = set(query_ids)
    source = "`by`" if isinstance(by, Mapping) else str(by)
    group_by_id = dict(by) if isinstance(by, Mapping) else _read_groups_file(Path(by), known_ids)
    if other_ids := [id for id in group_by_id if id not in known_ids]:
        # A result lists only its queries, so other ids are checked against the library, if its name resolves.
        if result.library in registry.libraries:
            library_ids = Library.load(result.library).positions
            other_ids = [id for id in other_ids if id not in library_ids]
        elif known_ids <= group_by_id.keys() and len(group_by_id) <= _count_domains(result):
            other_ids = []
    if other_ids:
        raise FoldbenchError(
            f"{source} has ids that are no queries of {result.library}: {format_names(other_ids)}. Remove them"
        )
    names = [group_by_id.get(id) for id in query_ids]
    distinct_names = set(names) - {None}
    if not 0 < len(distinct_names) <= _MAX_GROUP_COUNT:
        raise FoldbenchError(
            f"{source} puts the queries in {len(distinct_names):,} groups. Use 1 to {_MAX_GROUP_COUNT}"
        )
    query_groups = np.array(names, object)
    return {str(name): query_groups == name for name in dict.fromkeys(group_by_id.values()) if name in distinct_names}


def _count_domains(result: Result) -> int:
    """Return the largest number of targets that a query has, counting itself."""
    return int((result.columns["relatives"] + result.columns["wrong_targets"]).max()) + 1


def _read_groups_file(path: Path, query_ids: set[str]) -> dict[str, str]:
    """Read rows of an id and a group name. A header is optional, and an empty name means no group."""
    if not path.exists():
        raise FoldbenchError(f"can't group by {quote_value(str(path))}. Use a file or one of: {', '.join(GROUPINGS)}")
    rows = join_multiline_rows(read_lines(path))
    lines = ((number, line) for number, line in rows if not is_blank_row(line) and not is_comment(line))
    numbered_lines = list(islice(lines, input_limits.DOMAINS + 2))
    sample = TableSample((line for _, line in numbered_lines), partial(_is_data_row, query_ids), lambda *_: False)
    columns = range(sample.index_column_count, sample.index_column_count + 2)
    id_counts = [sum(row[column] in query_ids for row in sample.rows if row[column:]) for column in columns]
    if not any(id_counts):
        raise FoldbenchError(f"{path} has no query id in its first two columns. Write rows of an id and a group name")
    group_by_id: dict[str, str] = {}
    # Names that differ only in letter case or Unicode form are one group, under the first spelling.
    spellings: dict[str, str] = {}
    for number, line in numbered_lines[sample.data_line_offset :]:
        id, name, *other_cells = [*split_row(line, sample.separator)[sample.index_column_count :], "", ""]
        if id_counts[1] > id_counts[0]:
            id, name = name, id
        if any(other_cells):
            raise FoldbenchError(f"{path}, line {number} has over two columns. Write an id, a tab and a group name")
        if id in group_by_id:
            raise FoldbenchError(f"{path}, line {number}: {quote_value(id)} is listed twice. Give each id one group")
        group_by_id[id] = spellings.setdefault(
            unicodedata.normalize("NFKC", name).casefold(), unicodedata.normalize("NFC", name)
        )
    return {id: name for id, name in group_by_id.items() if name}


def _is_data_row(query_ids: set[str], rows: Sequence[Sequence[str]], index: int) -> bool:
    """Unlike a title or a header, a data row has a query id, or a group name that a later data row repeats."""
    later_cells = {cell for row in rows[index + 1 :] if not query_ids.isdisjoint(row) for cell in row}
    return any(cell in query_ids or cell in later_cells for cell in rows[index] if cell)
