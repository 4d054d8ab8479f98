"""Nearest neighbours, sparse and binary inputs, decoys, exact mode, git and comparisons, through each interface."""

import subprocess

import numpy as np
import polars as pl
import scipy.sparse

import pytest_foldbench as foldbench

from .reports import make_command_case, write_report
from .timing import FOLDBENCH, Case, ProcessTimer, make_call_timer, make_gate_timer

NEIGHBOR_COUNT = 50
# Few enough that the ranking doesn't dominate the reading.
VECTOR_QUERY_COUNT = 1000


def iter_interface_cases(workload, name, scorer_source, arguments, spec):
    """Time one input from Python, from pytest and, if it has `arguments` for that, from the command line."""
    library = foldbench.Library.load(spec)
    scorer = eval(f"foldbench.{scorer_source}")
    yield Case(f"{name}, Python", make_call_timer(foldbench.evaluate, scorer, library))
    yield Case(f"{name}, pytest", make_gate_timer(workload.directory, spec, scorer_source, name=name.split()[0]))
    if arguments:
        yield Case(f"{name}, command line", ProcessTimer(FOLDBENCH, "score", *arguments.split(), "--library", spec))


def iter_input_cases(workload):
    """Paths are relative to the working directory, which is the workload's."""
    ids = workload.library.ids
    hits = pl.concat(workload.iter_hit_frames(min(workload.size, NEIGHBOR_COUNT)))
    rows, columns = (hits[name].cast(pl.Enum(ids)).to_physical().to_numpy().astype(int) for name in ("query", "target"))
    order = np.argsort(rows, kind="stable")
    np.save("indices.npy", columns[order].reshape(len(ids), -1))
    np.save("scores.npy", hits["bits"].to_numpy()[order].reshape(len(ids), -1))
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array((hits["bits"], (rows, columns)), (len(ids),) * 2), False)
    alignment = [0, 80, pl.lit("+"), 100]
    fields = ["bits", "target", *alignment, "query", *alignment, 80]
    workload.write_table("hits.tab", [hits.select(**{str(index): field for index, field in enumerate(fields)})])
    for name, source, arguments in [
        ("neighbors", "neighbors('indices.npy', 'scores.npy', ids='library')", None),
        ("sparse matrix", "matrix('sparse.npz', ids='library')", "sparse.npz --ids library"),
        ("LAST", "hits('hits.tab', format='last')", "hits.tab --format last"),
    ]:
        yield from iter_interface_cases(workload, name, source, arguments, workload.labels)

    vectors = workload.make_vectors()
    np.save("bits.npy", np.packbits(vectors > 0, axis=1))
    table = pl.DataFrame({"id": ids}).hstack(pl.from_numpy(vectors))
    table.write_csv("vectors.csv")
    table.write_parquet("vectors.parquet")
    spec = workload.write_spec(VECTOR_QUERY_COUNT)
    for name, source, arguments in [
        ("packed bits", "'bits.npy', 'library', 'hamming'", "bits.npy --ids library --similarity hamming"),
        ("CSV vectors", "'vectors.csv'", "vectors.csv"),
        ("Parquet vectors", "'vectors.parquet'", "vectors.parquet"),
    ]:
        yield from iter_interface_cases(workload, name, f"embeddings({source})", f"--embeddings {arguments}", spec)


def iter_comparison_cases(workload):
    directory = workload.directory
    is_bundled = workload.size == 1500
    spec = workload.library.name if is_bundled else workload.labels
    write_report(workload, "new.json", spec)
    commands = [
        "table new.json --against method0",
        "table new.json --by class --weight-by fold",
        "plot groups new.json --by class -o figure.svg",
        *(["table new.json --reference all --against method0"] if is_bundled else []),
    ]
    yield from (make_command_case(workload, command) for command in commands)
    for options in [{"against": "method0"}, {"by": "class", "weight_by": "fold"}]:
        timer = make_call_timer(lambda options=options: foldbench.compare("new.json").table(**options))
        yield Case(f"`compare(...).table` with {', '.join(options)}", timer)

    scorer_source = "hits('method0.m8')"
    peers = {"without": make_gate_timer(directory, spec, scorer_source)}
    yield Case("exact mode, pytest", make_gate_timer(directory, spec, scorer_source, "exact=True", "exact"), peers)
    if is_bundled:
        timer = make_gate_timer(directory, spec, scorer_source, options=["--foldbench-reference=all"])
        yield Case("all references, pytest", timer, peers)
        yield Case("`load_references`", make_call_timer(foldbench.load_references, spec))

    commit = "git -c user.name=test -c user.email=test@example.invalid commit -qm baselines"
    subprocess.run(f"git init -q && git add ready-baselines && {commit}", shell=True, check=True)
    yield make_command_case(workload, "compare HEAD:ready-baselines ready-baselines --exact")

    library = workload.make_library_with_sequences()
    yield Case("`with_decoys`", make_call_timer(library.with_decoys))
    records = zip(library.ids, library.labels, library.sequences, strict=True)
    (directory / "library.fa").write_text("".join(f">{id} {label}\n{sequence}\n" for id, label, sequence in records))
    (directory / "decoys.toml").write_text('sequences = "library.fa"\n[decoys]\nkind = "shuffled"\n')
    # Every other hit becomes one on a decoy.
    hits = pl.concat(workload.iter_hit_frames(min(workload.size, NEIGHBOR_COUNT)))
    decoy = pl.col("target").replace_strict(library.ids, library.with_decoys().ids[len(library) :])
    target = pl.when(pl.int_range(pl.len()) % 2 == 0).then("target").otherwise(decoy)
    workload.write_table("decoys.m8", [hits.with_columns(target=target)])
    yield make_command_case(workload, "score decoys.m8 --library decoys.toml --protocol decoy")
    timer = make_gate_timer(directory, "decoys.toml", "hits('decoys.m8')", "protocols='decoy'", "decoy")
    yield Case("decoys, pytest", timer)
