"""Fuzz a parser: any input must give a result or a FoldbenchError. Keep each finding as a test.

    pip install atheris
    python scripts/fuzz.py library|toml|hits|stored [-max_total_time=60]

The first input that raises anything else is saved in the working directory as `crash-...`.
"""

import contextlib
import io
import json
import random
import re
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pytest_foldbench"]):
    import pytest_foldbench.io.hits.matching

    import pytest_foldbench.io.hits.reader
    import pytest_foldbench.io.libraries.loading
    from pytest_foldbench.cli import compare, main, score  # noqa: F401

foldbench = pytest_foldbench
LABELS = "a1\ta.1.1.1\na2\ta.1.1.2\nb1\tb.2.1.1\n"
BLAST = "a1\ta2\t35.5\t80\t3\t1\t1\t80\t2\t81\t1e-5\t50.1\n"
BASELINE = Path(__file__).parent.parent / "tests" / "stored" / "format-1" / "baseline.json"
SMALL_BASELINE = json.loads(BASELINE.read_text())
SMALL_BASELINE["queries"], SMALL_BASELINE["metrics"]["queries"] = SMALL_BASELINE["queries"][:2], 2
SEEDS = {
    "library": [
        LABELS,
        'title\n"","id","label"\n"1","a1","a.1.1.1"\n"2","a2","a.1.1.2"\n',
        ">a1 a.1.1.1 (A:) x\nacd\n>a2/a.1.1.2\nAC*\n>cath|4_3_0|1pugC00/2-94 b.1\nW\n",
        "1\tcf\ta.1\t-\tGlobin\n2\tpx\ta.1.1.1\ta1\t1dlw A:\n",
        "1oaiA00 1 10 8 10 1 1 1 1 1 59 1.0\n",
        "#uid\tecod_domain_id\tf_id\tx_name\n1\te1\t2.1.1.4\tbarrel\n",
        "1.10.8 1oaiA00 :Helicase\n",
    ],
    "toml": ['name = "x"\nlabels = "labels.tsv"\nqueries = "labels.tsv"\nscheme = "scop"\n[extras]\nx = "."\n'],
    "hits": [
        BLAST + BLAST.replace("a2", "b1.pdb"),
        "# Fields: query id, subject ids, bit score\na1\ta2;b1\t5\n",
        'title\n"query";"target";"evalue"\n"a1";"a2";1,5e-3\n;;\n',
        "a1 Q0 a2 1 3.5 run\n",
        "a2 - a1 - 1e-5 50 0 1 1 1 1 1 1 1 1 1 1 1 text\n",
        f"Query  a1\nMatch_columns 9\n\n No Hit\n  1 {'a2':30} 99 1E-3 1E-4 19 0 16 2-9 2-9 (16)\n\nNo 1\n>a2\n",
    ],
    "stored": [json.dumps(SMALL_BASELINE)],
}

EDGE_CASE_WORDS = [
    *"0 -1 1e999 1e308 nan inf 1,5 null true [] {} NA a1 a.1 1.2.3 query target bits label id".split(),  # noqa: SIM905
    *'"*#\t ,;|\n\r\x85\u0663',
    *("", '""', "9" * 400),
]


def mutate_input(data, max_size, seed):
    """Half the time, change a whole word: changed bytes rarely get past the first check."""
    generator = random.Random(seed)
    if seed % 2:
        return atheris.Mutate(data, max_size)
    words = re.findall(rb'"[^"]*"|[\w.+-]+|[^\w.+-]', data) or [b""]
    words[generator.randrange(len(words))] = generator.choice(
        [generator.choice(EDGE_CASE_WORDS).encode(), generator.choice(words)]
    )
    return b"".join(words)[:max_size]


def parse_input(kind, directory, data):
    path = directory / ("input.toml" if kind == "toml" else "input")
    path.write_bytes(data)
    with contextlib.suppress(foldbench.FoldbenchError), contextlib.redirect_stdout(io.StringIO()):
        if kind == "hits":
            foldbench.evaluate(
                foldbench.hits(path, unknown=("error", "wrong")[len(data) % 2]), directory / "labels.tsv"
            )
        elif kind == "stored":
            with contextlib.redirect_stderr(io.StringIO()):
                main(["compare", str(directory / "seeds" / "0"), str(path), "--report", str(directory / "report.json")])
        else:
            foldbench.Library.load(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory, kind = Path(name), sys.argv.pop(1)
        (directory / "labels.tsv").write_text(LABELS)
        (directory / "seeds").mkdir()
        for number, seed in enumerate(SEEDS[kind]):
            (directory / "seeds" / str(number)).write_text(seed)
        atheris.Setup(
            [*sys.argv, str(directory / "seeds")],
            lambda data: parse_input(kind, directory, data),
            custom_mutator=mutate_input,
        )
        atheris.Fuzz()
