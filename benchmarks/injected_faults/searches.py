"""MMseqs2 and DIAMOND on a library, with the slow steps run once."""

import subprocess
from itertools import count

import numpy as np
import polars as pl

import pytest_foldbench as foldbench


class Searches:
    """Each search takes flags as one string, and returns its table."""

    def __init__(self, library, work_directory):
        self.library, self.work_directory, self.counter = library, work_directory, count()
        (work_directory / "library.fa").write_text("".join(f">{domain.id}\n{domain.sequence}\n" for domain in library))
        self._run_command("diamond makedb --in library.fa -d library --threads 1")
        self._run_command("mmseqs createdb library.fa db --dbtype 1")

    def mmseqs(self, flags=""):
        """The steps of `easy-search`. Nearly all of its time goes into the prefilter, which `flags` don't affect."""
        if not (self.work_directory / "candidates.index").exists():
            self._run_command(f"mmseqs prefilter db db candidates -s 7.5 --max-seqs {len(self.library)} --threads 2")
        name = f"hits{next(self.counter)}"
        self._run_command(f"mmseqs align db db candidates {name} --alignment-mode 3", "-e inf --threads 1", flags)
        self._run_command(f"mmseqs convertalis db db {name} {name}.m8 --threads 1")
        return self._read_table(name)

    def diamond(self, flags=""):
        name = f"hits{next(self.counter)}"
        search = f"diamond blastp -q library.fa -d library -o {name}.m8 --ultra-sensitive"
        self._run_command(search, "-k 0 -e 1e9 --masking 0 --threads 1", flags)
        return self._read_table(name)

    def evaluate_table(self, table):
        return foldbench.evaluate(foldbench.hits(table, score="bits", lower_is_better=False), self.library)

    def to_matrix(self, table):
        """Return the bit scores, with -inf for a pair that has no row."""
        index_by_id = {id: index for index, id in enumerate(self.library.ids)}
        scores = np.full((len(index_by_id), len(index_by_id)), -np.inf, "f4")
        pairs = tuple(table[column].replace_strict(index_by_id).to_numpy() for column in ("query", "target"))
        np.maximum.at(scores, pairs, table["bits"].to_numpy())
        return scores

    def _run_command(self, command, defaults="", flags=""):
        words = f"{defaults} {flags}".split()
        options = dict(zip(words[::2], words[1::2], strict=True))
        arguments = [*command.split(), *(word for option in options.items() for word in option)]
        subprocess.run(arguments, cwd=self.work_directory, check=True, capture_output=True)

    def _read_table(self, name):
        table = pl.read_csv(self.work_directory / f"{name}.m8", separator="\t", has_header=False, infer_schema=False)
        return table.select(
            query=pl.nth(0), target=pl.nth(1), evalue=pl.nth(10).cast(float), bits=pl.nth(11).cast(float)
        )


def scale_evalues(table, factor):
    return table.with_columns(pl.col("evalue") * factor)


def scale_evalues_per_query(table, random):
    """Scale by a random factor from 0.001 to 1,000."""
    factors = {query: 10 ** random.uniform(-3, 3) for query in table["query"].unique().sort()}
    return scale_evalues(table, pl.col("query").replace_strict(factors))
