"""Hit tables and libraries, through the command line as whole processes, and through Python."""

import gzip
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl

import pytest_foldbench as foldbench

from .inputs import Workload
from .timing import FOLDBENCH, Case, ProcessTimer, make_call_timer

HERE = Path(__file__).parent
PARSE_ALONE = """
import sys, polars
polars.scan_csv(sys.argv[1], separator="\\t", has_header=False).select(polars.nth(0, 1, 10, 11)).collect()
"""


def _get_hits_per_query(workload):
    return min(workload.size, 1000, 11_211_000 // workload.size)


def _make_score_timer(workload, path, *options):
    return ProcessTimer(FOLDBENCH, "score", path, "--library", workload.labels, *options)


def _make_mawk_timer(workload, path, separator="\t", query=1, target=2):
    return ProcessTimer(
        "mawk", "-F", separator, f"-vQ={query}", f"-vT={target}", "-f", HERE / "first_wrong.awk", workload.labels, path
    )


def iter_blast_cases(workload):
    frame = pl.concat(workload.iter_hit_frames(_get_hits_per_query(workload)))
    path, rows = workload.write_table("hits.m8", [frame]), f"{len(frame):,} rows"
    peer_timers = {
        name: ProcessTimer(sys.executable, HERE / "peers.py", name, workload.labels, path)
        for name in ("pytrec_eval", "ranx")
    }
    peer_timers["polars parsing alone"] = ProcessTimer(sys.executable, "-c", PARSE_ALONE, path)
    yield Case(rows, _make_score_timer(workload, path), {"mawk": _make_mawk_timer(workload, path), **peer_timers})
    yield Case(
        "through Python",
        make_call_timer(foldbench.evaluate, foldbench.hits(path), workload.labels),
        {"mawk": _make_mawk_timer(workload, path)},
    )
    scorer = foldbench.command(["ln", "-s", path, "{output}"])
    yield Case(
        "through `command`",
        make_call_timer(foldbench.evaluate, scorer, workload.labels),
        {"mawk": _make_mawk_timer(workload, path)},
    )

    shuffled = workload.write_table("shuffled.m8", [frame.sample(fraction=1, shuffle=True, seed=0)])
    results = [foldbench.evaluate(foldbench.hits(file), workload.library) for file in (path, shuffled)]
    assert results[0].queries == results[1].queries
    yield Case("shuffled", _make_score_timer(workload, shuffled), {"mawk": _make_mawk_timer(workload, shuffled)})

    with open(path, "rb") as plain, gzip.open(f"{path}.gz", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    piped = ProcessTimer(
        "sh", "-c", f"gzip -dc {shlex.quote(f'{path}.gz')} | {shlex.join(_make_mawk_timer(workload, '-').args)}"
    )
    yield Case("gzip", _make_score_timer(workload, f"{path}.gz"), {"gzip and mawk": piped})
    yield from _iter_frame_cases(workload, frame)
    yield from _iter_unknown_target_cases(workload, frame)


def iter_format_cases(workload):
    frame = pl.concat(workload.iter_hit_frames(_get_hits_per_query(workload)))

    def select_columns(*expressions):
        return [frame.select(**{str(n): expression for n, expression in enumerate(expressions)})]

    path = workload.write_table("three.csv", select_columns("query", "target", "bits"), ",")
    yield Case("three columns", _make_score_timer(workload, path), {"mawk": _make_mawk_timer(workload, path, ",")})
    path = workload.write_table(
        "run.trec", select_columns("query", pl.lit("Q0"), "target", "count0", "bits", pl.lit("run")), " "
    )
    yield Case("TREC run", _make_score_timer(workload, path), {"mawk": _make_mawk_timer(workload, path, " ", 1, 3)})
    padded = [
        pl.col(name).cast(pl.String).str.pad_end(width)
        for name, width in [("target", 31), ("query", 31), ("evalue", 9), ("bits", 6)]
    ]
    line = pl.format("{} - {} - {} {}   0.1   1.6e-22   79.8   0.3   1.3   1   0   0   1   1   1   1 -", *padded)
    path = workload.write_table("hits.tblout", select_columns(line))
    yield Case(
        "HMMER --tblout", _make_score_timer(workload, path), {"mawk": _make_mawk_timer(workload, path, " ", 3, 1)}
    )

    top_hits = frame.group_by("query", maintain_order=True).head(100)
    path = workload.write_table("top_hits.m8", [top_hits])
    yield Case(
        "PSI-BLAST, 100 hits",
        _make_score_timer(workload, path, "--format=psiblast"),
        {"mawk": _make_mawk_timer(workload, path)},
    )
    with open(path := workload.directory / "dali.txt", "w") as file:
        for (query,), part in top_hits.group_by("query"):
            file.write(f"# Query: {query}\n# No:  Chain   Z    rmsd lali nres  %id PDB  Description\n")
            hits = enumerate(part.select("target", "bits").iter_rows(), 1)
            file.writelines(f"{n:4}:  {target} {z:5.1f}  2.0  100  120   20\n" for n, (target, z) in hits)
    yield Case("DALI, 100 hits", _make_score_timer(workload, path))
    if workload.size <= 1500:
        np.savetxt(path := workload.directory / "matrix.tsv", workload.make_scores(workload.size), "%.4f", "\t")
        timer = make_call_timer(foldbench.evaluate, foldbench.matrix(path), workload.library)
        yield Case("a text matrix, through Python", timer, {"numpy.loadtxt alone": make_call_timer(np.loadtxt, path)})

    (workload.directory / "many").mkdir()
    files = [workload.write_table(f"many/{query}.m8", [part]) for (query,), part in frame.group_by("query")]
    mawk = shlex.join(_make_mawk_timer(workload, "-").args)
    joined = f"find {shlex.quote(str(files[0].parent))} -type f -exec cat {{}} + | {mawk}"
    yield Case(
        "a file per query",
        _make_score_timer(workload, files[0].parent),
        {"cat and mawk": ProcessTimer("sh", "-c", joined)},
    )

    (workload.directory / "hhr").mkdir()
    for (query,), part in frame.group_by("query"):
        rows = "".join(
            f"{n:3} {t:30} 99.9 1.1E-30 1.4E-34  190.4   0.0  162    2-169     2-163 (164)\n"
            for n, t in enumerate(part["target"][:100], 1)
        )
        (workload.directory / "hhr" / f"{query}.hhr").write_text(
            f"Query         {query}\nMatch_columns 171\n\n No Hit\n{rows}\n"
        )
    yield Case(".hhr reports of 100 hits", _make_score_timer(workload, workload.directory / "hhr"))


def _iter_frame_cases(workload, frame):
    """The same hits as Parquet, and as data frames."""
    import pandas

    frame.write_parquet(path := workload.directory / "hits.parquet")
    yield Case("Parquet", _make_score_timer(workload, path))
    frame = frame.select("query", "target", "evalue", "bits")
    yield Case("a polars frame", make_call_timer(foldbench.evaluate, foldbench.hits(frame), workload.library))
    frame = pandas.DataFrame({column.name: column.to_numpy() for column in frame})
    yield Case("a pandas frame", make_call_timer(foldbench.evaluate, foldbench.hits(frame), workload.library))


def _iter_unknown_target_cases(workload, frame):
    frame = frame.head(1_200_000)
    number = pl.int_range(pl.len())
    frame = frame.with_columns(
        target=pl.when(number % 6 > 0).then(pl.format("UniRef50_{}", number)).otherwise("target")
    )
    path = workload.write_table("unknown.m8", [frame])
    timer = _make_score_timer(workload, path, "--unknown=wrong", "--no-symmetric")
    yield Case(f"{len(frame) * 5 // 6:,} unknown targets", timer, {"mawk": _make_mawk_timer(workload, path)})


def iter_tenfold_cases(workload):
    if workload.size == 11_211:
        small, large = (workload.write_table(f"{n}.m8", workload.iter_hit_frames(n)) for n in (1000, 10_000))
        yield Case(
            "112,110,000 rows",
            _make_score_timer(workload, large),
            {"a tenth of them": _make_score_timer(workload, small)},
        )


def iter_library_cases(workload):
    path = workload.directory / "library.fa"
    sequence = "\n".join(["acdefghiklmnpqrstvwy" * 3] * 3)
    path.write_text(
        "".join(
            f">{i} {x} (A:) name\n{sequence}\n"
            for i, x in zip(workload.library.ids, workload.library.labels, strict=True)
        )
    )
    yield Case("a label table", make_call_timer(foldbench.Library.load, workload.labels))
    yield Case("FASTA", make_call_timer(foldbench.Library.load, path))
    yield Case("`library info`", ProcessTimer(FOLDBENCH, "library", "info", workload.labels))
    if workload.size == 100_000:
        million = Workload(1_000_000, workload.directory, None)
        yield Case("`library info`, a million domains", ProcessTimer(FOLDBENCH, "library", "info", million.labels))
