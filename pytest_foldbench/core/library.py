"""A library: domains, their labels, and which of them are queries and targets."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from . import input_limits
from .arrays import Array, invert_indices
from .decoys import DecoyGenerator
from .domain import Domain, LazyExtra, create_domains, hash_id, select_values
from .exceptions import FoldbenchError, validate_name
from .labels import DECOY_LABEL, MissingLabel, normalize_labels, parse_missing_label, select_scheme
from .messages import format_duplicates, format_names, quote_value
from .protocols import Protocol
from .subsets import select_unshared, split_positions

StrPath = str | os.PathLike[str]


def _normalize_sequence(sequence: object) -> str:
    if not isinstance(sequence, str):
        raise FoldbenchError(f"a sequence must be a string, got {quote_value(sequence)}")
    return sequence.upper()


class Library:
    """Labelled domains, in file order. `Library.load` reads one; the constructor takes one from memory.

    A library has a length, and iterates over its domains.

    Parameters
    ----------
    name : str
        It names the library's directory of baselines.
    ids, labels : iterable of str, shape (domains,)
        Each domain's id, and its label, such as `a.1.1.2` or `globin`.
    scheme : {"scop", "cath", "ecod", "levels", "flat"}, optional
        How the labels nest. It must be given for dotted numbers.
    sequences : iterable of str, shape (domains,), optional
    extras : mapping of str to sequences of shape (domains,), optional
        Further strings or paths for each domain, by name.
    queries, targets : iterable of str, optional
        The ids of the domains to search with, and of those to search among. All by default.
    fold_names : mapping of str to str, optional
        The folds' names, for reports.
    missing_label : str or list of str, optional
        How a missing level is spelt in `labels`, such as `No_clan`.

    Attributes
    ----------
    name : str
    ids, labels : tuple of str, shape (domains,)
    sequences : tuple of str, shape (domains,), or None
        In upper case.

    Examples
    --------
    >>> import pytest_foldbench as foldbench
    >>> library = foldbench.Library("toy", ["x", "y", "z"], ["a.1.1.1", "a.1.2.1", "b.1.1.1"], queries=["x"])
    >>> len(library)
    3
    >>> library.queries
    (Domain('x'),)
    """

    def __init__(
        self,
        name: str,
        ids: Iterable[str],
        labels: Iterable[str],
        *,
        scheme: str | None = None,
        sequences: Iterable[str] | None = None,
        extras: Mapping[str, Sequence[str] | Sequence[Path]] | None = None,
        queries: Iterable[str] | None = None,
        targets: Iterable[str] | None = None,
        fold_names: Mapping[str, str] | None = None,
        missing_label: MissingLabel = None,
    ) -> None:
        self.name = name
        self.ids = tuple(map(str, ids))
        self.sequences = None if sequences is None else tuple(map(_normalize_sequence, sequences))
        self.extras: dict[str, Sequence[Any]] = {
            name: values if isinstance(values, LazyExtra) else list(values) for name, values in (extras or {}).items()
        }
        self.fold_names = dict(fold_names or {})
        self.files: list[Path] = []  # those it was read from
        labels = list(map(str, labels))
        self._validate_columns(labels)
        # There are far fewer distinct labels than domains, so each is processed once.
        numbers = defaultdict[str, int](count().__next__)
        label_indices = np.fromiter(map(numbers.__getitem__, labels), np.intp, len(labels))
        self.scheme = select_scheme(scheme, list(numbers))
        missing = parse_missing_label(missing_label)
        normalized = normalize_labels(self.scheme, list(numbers), missing, lambda label: self.ids[labels.index(label)])
        unique_labels = np.array(normalized, dtype=object)
        self.labels: tuple[str, ...] = tuple(unique_labels[label_indices].tolist())
        distinct, renumbered = np.unique(unique_labels, return_inverse=True)
        self._distinct_labels: tuple[list[str], Array] = distinct.tolist(), renumbered[label_indices]
        self.is_decoy: Array = (unique_labels == DECOY_LABEL)[label_indices]
        query_positions = self._find_positions("queries", queries)
        self.query_positions: Array = query_positions[~self.is_decoy[query_positions]]
        self.target_positions = self._find_positions("targets", targets)

    @staticmethod
    def load(
        spec: StrPath | Library,
        labels: StrPath | None = None,
        scheme: str | None = None,
        *,
        id_column: int | str | None = None,
        label_columns: int | str | Sequence[int | str] | None = None,
        missing_label: MissingLabel = None,
    ) -> Library:
        """Read a library by name, or from a FASTA file, a label table or a TOML file.

        Parameters
        ----------
        spec : str, path or Library
            A name such as `scope1500`, or a file. A library is returned as it is.
        labels : path, optional
            A label table, for a FASTA file whose headers have no labels.
        scheme : {"scop", "cath", "ecod", "levels", "flat"}, optional
            How the labels nest. It must be given for dotted numbers.
        id_column : str or int, optional
            The label table's column of ids: its name, or its number from 1.
        label_columns : str, int or a sequence of them, optional
            Its column of labels. Several are the levels of one label, widest first.
        missing_label : str or list of str, optional
            How a missing level is spelt, such as `No_clan`.

        Returns
        -------
        Library

        Examples
        --------
        >>> import pytest_foldbench as foldbench
        >>> foldbench.Library.load("scope82")
        <Library scope82: 82 domains>
        """
        from ..io.libraries.loading import load_library
        from ..registry import get_active_registry

        return load_library(
            spec,
            get_active_registry().libraries,
            labels=labels,
            scheme=scheme,
            id_column=id_column,
            label_columns=label_columns,
            missing_label=missing_label,
        )

    def split(self, by: str = "superfamily", test: float = 0.2, seed: int = 0) -> tuple[Library, Library]:
        """Return a training set and a test set that share no group of one level, and no sequence.

        Parameters
        ----------
        by : {"family", "superfamily", "fold"}
            The level whose groups stay whole.
        test : float
            The test set's fraction of the domains, as nearly as whole groups allow.
        seed : int
            The same seed gives the same split, whatever the order of the domains.

        Returns
        -------
        train, test : Library
            With their extras, queries and targets, and names that tell them from other splits.

        Examples
        --------
        >>> import pytest_foldbench as foldbench
        >>> train, test = foldbench.Library.load("scope1500").split(by="fold", test=0.2)
        >>> test
        <Library scope1500-fold-0.2-seed0-test: 300 domains>
        """
        train_positions, test_positions = split_positions(self, by, test, seed)
        name, hint = f"{self.name}-{by}-{test:g}-seed{seed}", "Use another `seed`, or a fraction closer to 0.5"
        return (
            self.select_domains(train_positions, f"{name}-train", hint),
            self.select_domains(test_positions, f"{name}-test", hint),
        )

    def without(self, other: StrPath | Library, by: str = "superfamily") -> Library:
        """Return the domains that share no id, no sequence and no group of one level with another library.

        Parameters
        ----------
        other : str, path or Library
            As for `Library.load`.
        by : {"sequence", "family", "superfamily", "fold"}
            With "sequence", labels play no part, so the two may follow different classifications.

        Returns
        -------
        Library
            With its extras, queries and targets, and a name of its own.

        Examples
        --------
        >>> import pytest_foldbench as foldbench
        >>> training = foldbench.Library("training", ["x", "y", "z"], ["a.1.1.1", "a.1.2.1", "b.1.1.1"])
        >>> training.without(foldbench.Library("test", ["q"], ["a.1.1.2"]), by="superfamily").ids
        ('y', 'z')
        """
        other = Library.load(other)
        name = f"{self.name}-without-{other.name}-{by}"
        return self.select_domains(select_unshared(self, other, by), name, "Use a narrower level")

    def with_decoys(self, kind: str = "shuffled", count: int | None = None, seed: int = 0) -> Library:
        """Return this library with permuted copies of its targets, which are wrong for every query.

        Parameters
        ----------
        kind : {"shuffled", "reversed"}
            How a sequence is permuted. String extras are permuted alike.
        count : int, optional
            The number of decoys. One for each target by default.
        seed : int
            The same seed gives the same decoys, whatever the order of the domains.

        Returns
        -------
        Library
            With a name of its own. The decoys are its last domains, with the ids `decoy1`, `decoy2` and so on.

        Examples
        --------
        >>> import pytest_foldbench as foldbench
        >>> foldbench.Library("toy", ["x"], ["globin"], sequences=["ACDE"]).with_decoys("reversed").sequences
        ('ACDE', 'EDCA')
        """
        if self.sequences is None:
            raise FoldbenchError(f"decoys need sequences, and {self.name} is a label table alone. Use a FASTA file")
        if self.is_decoy.any():
            raise FoldbenchError(f"{self.name} has decoys already. Add them once, with a larger `count`")
        target_ids = [self.ids[i] for i in self.target_positions.tolist()]
        generator = DecoyGenerator(target_ids, kind, count, seed)
        library = Library(
            f"{self.name}-{f'{count}-' if count else ''}{kind}-decoys{f'-seed{seed}' if seed else ''}",
            [*self.ids, *generator.sources],
            [*self.labels, *[DECOY_LABEL] * len(generator.sources)],
            scheme=self.scheme.name,
            sequences=generator.extend_column("sequences", self.sequences, self.ids),
            extras={name: generator.extend_column(name, values, self.ids) for name, values in self.extras.items()},
            queries=[self.ids[i] for i in self.query_positions.tolist()],
            targets=[*target_ids, *generator.sources],
            fold_names=self.fold_names,
            missing_label="",
        )
        library.files = self.files
        return library

    def select_domains(self, positions: Sequence[int], name: str, hint: str) -> Library:
        """Return a library of the domains at `positions`. `hint` ends the error if it has no query or no target."""
        roles = {}
        for role, members in (("queries", self.query_positions), ("targets", self.target_positions)):
            roles[role] = [self.ids[i] for i in np.intersect1d(positions, members).tolist()]
            if not roles[role]:
                raise FoldbenchError(f"{name} would hold none of the {role} of {self.name}. {hint}")
        library = Library(
            name,
            select_values(self.ids, positions),
            select_values(self.labels, positions),
            scheme=self.scheme.name,
            sequences=self.sequences and select_values(self.sequences, positions),
            extras={key: select_values(values, positions) for key, values in self.extras.items()},
            queries=roles["queries"],
            targets=roles["targets"],
            fold_names=self.fold_names,
            missing_label="",
        )
        library.files = self.files
        return library

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[Domain]:
        return iter(self.domains)

    def __repr__(self) -> str:
        return f"<Library {self.name}: {len(self):,} domains>"

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each id's zero-based position in the library."""
        return dict(zip(self.ids, range(len(self)), strict=True))

    @cached_property
    def domains(self) -> tuple[Domain, ...]:
        """All domains, in file order."""
        return create_domains(self.ids, self.sequences, self.extras)

    @cached_property
    def queries(self) -> tuple[Domain, ...]:
        """The domains to search with, in file order."""
        return self.get_domains(self.query_positions)

    @cached_property
    def targets(self) -> tuple[Domain, ...]:
        """The domains to search among, in file order."""
        return self.get_domains(self.target_positions)

    def get_domains(self, positions: Array) -> tuple[Domain, ...]:
        """Return the domains at `positions`."""
        return tuple(map(self.domains.__getitem__, positions.tolist()))

    def get_column(self, extra_name: str | None) -> Sequence[Any]:
        """Return the values of the extra `extra_name`, or else the sequences. Raise if the library lacks them."""
        if extra_name:
            validate_name(f"extra of {self.name}:", extra_name, self.extras)
        elif self.sequences is None:
            raise FoldbenchError(f"{self.name} is a label table alone, with no sequences. Use a FASTA file")
        return self.extras[extra_name] if extra_name else self.sequences or ()

    def sort_by_id_hash(self, positions: Array) -> Array:
        """Return `positions` in an order that is independent of the labels."""
        return positions[np.argsort(self._id_hash_ranks[positions])]

    @cached_property
    def _id_hash_ranks(self) -> Array:
        hashes = list(map(hash_id, self.ids))
        return invert_indices(np.array(sorted(range(len(self)), key=hashes.__getitem__)), len(self))

    @cached_property
    def folds(self) -> Array:
        """Each domain's fold, or the empty string if its label has none."""
        distinct, label_indices = self._distinct_labels
        return np.array([self.scheme.get_group(label, 2) or "" for label in distinct], dtype=object)[label_indices]

    @cached_property
    def lengths(self) -> Array | None:
        """Each domain's number of residues, or None without sequences."""
        return None if self.sequences is None else np.array(list(map(len, self.sequences)))

    @cached_property
    def group_codes(self) -> Array:
        """An integer for each domain's group at each of `LEVELS`, shape (3, domains).

        A domain whose label lacks a level has a unique negative code there.
        """
        missing_codes = np.full(len(self), -1, np.int32)
        codes = np.array(
            [self.level_codes[parts - 1] if parts else missing_codes for parts in self.scheme.level_depths]
        )
        return np.where(codes < 0, -1 - np.arange(len(self), dtype=np.int32), codes)

    @cached_property
    def level_codes(self) -> Array:
        """An integer for each domain's group at each label part, widest first, or -1. Shape (parts, domains)."""
        distinct, label_indices = self._distinct_labels
        codes = np.empty((len(self.scheme.level_names), len(self)), np.int32)
        for parts, row in enumerate(codes, 1):
            numbers: dict[str | None, int] = {None: -1}
            groups = [numbers.setdefault(self.scheme.get_prefix(label, parts), len(numbers)) for label in distinct]
            row[:] = np.array(groups)[label_indices]
        return codes

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the scheme, ids, labels, sequences and roles, independent of the domains' order."""
        roles = np.zeros(len(self), np.int8)
        roles[self.query_positions] += 1
        roles[self.target_positions] += 2
        columns = self.ids, self.labels, self.sequences or [""] * len(self), map(str, roles.tolist())
        rows = sorted(map("\t".join, zip(*columns, strict=True)))
        return hashlib.sha256("\n".join([self.scheme.name, *rows]).encode(errors="replace")).hexdigest()

    def compute_fingerprint(self, protocol: Protocol) -> str:
        """Return a digest of all that decides the measures besides the scores. Stored baselines depend on its value."""
        return hashlib.sha256(json.dumps([self.digest, protocol.definition]).encode()).hexdigest()[:32]

    def _validate_columns(self, labels: Sequence[str]) -> None:
        """Raise unless there is at least one id, none is repeated, and every column has a value for each."""
        if not self.ids:
            raise FoldbenchError("the library holds no domain")
        if len(self) > input_limits.DOMAINS:
            raise FoldbenchError(f"the library is over the limit of {input_limits.DOMAINS:,} domains")
        if len(set(self.ids)) < len(self):
            raise FoldbenchError(f"repeated id: {format_duplicates(self.ids)}. Keep one record of each")
        for name, column in {"labels": labels, "sequences": self.sequences, **self.extras}.items():
            if column is not None and len(column) != len(self):
                raise FoldbenchError(f"there are {len(self):,} ids but {len(column):,} {name}")

    def _find_positions(self, role: str, ids: Iterable[str] | None) -> Array:
        """Return the sorted positions of `ids`, or all for None. `role` is the parameter's name, for errors."""
        if ids is None:
            return np.arange(len(self))
        unique_ids = dict.fromkeys(map(str, ids))
        if unknown_ids := [id for id in unique_ids if id not in self.positions]:
            raise FoldbenchError(f"`{role}` lists {format_names(unknown_ids)}, not in the library. Add or unlist them")
        if not unique_ids:
            raise FoldbenchError(f"`{role}` lists no domain")
        return np.array(sorted(self.positions[id] for id in unique_ids))
