"""Rebuild the bundled reference results from the real programs and ESM-2.

    python scripts/build_references.py [--outputs DIRECTORY]
    python scripts/build_references.py --check diamond

A build takes about 45 CPU minutes. It needs the programs of `SEARCHES`, torch and transformers, except for outputs
that DIRECTORY has kept from an earlier build. `--check` reruns one method on scope1500 and compares its metrics.
"""

import argparse
import lzma
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np

import pytest_foldbench as foldbench
from pytest_foldbench.datasets.libraries import DATA_DIRECTORY
from pytest_foldbench.datasets.references import BUNDLED_METHODS, BUNDLED_PROTOCOLS, StoredResult

ESM_MODEL = "facebook/esm2_t6_8M_UR50D"
MAKEBLASTDB = "makeblastdb -in targets.fa -dbtype prot -out db"
BLAST_OPTIONS = "-query queries.fa -db db -out output -max_target_seqs 2000 -max_hsps 1"
# For each program, the shell command that prints its version, and those that write the file `output`.
# They are spelt out so that a change to the defaults of `foldbench.programs` doesn't change a reference.
SEARCHES = {
    "blastp": ("blastp -version", MAKEBLASTDB, f"blastp {BLAST_OPTIONS} -outfmt 6 -evalue 100"),
    "psiblast": ("psiblast -version", MAKEBLASTDB, f"psiblast {BLAST_OPTIONS} -outfmt 7 -evalue 10 -num_iterations 3"),
    "mmseqs": (
        "mmseqs version",
        "mmseqs easy-search queries.fa targets.fa output work -s 7.5 --max-seqs 2000 -e inf --dbtype 1 --threads 1",
    ),
    "diamond": (
        "diamond version",
        "diamond makedb --in targets.fa -d db --threads 1",
        "diamond blastp -q queries.fa -d db -o output --ultra-sensitive -k 0 -e 1e9 --masking 0 --threads 1",
    ),
    "phmmer": (
        "phmmer -h",
        "phmmer --F1 0.1 --F2 0.1 --F3 0.1 -E 1e9 --cpu 0 --noali -o /dev/null --tblout output queries.fa targets.fa",
    ),
    "ssearch": ("ssearch36 -help", "ssearch36 -q -p -m 8 -z 3 -E '1e9 -1' -T 1 queries.fa targets.fa > output"),
}


def run_search(name: str, library: foldbench.Library, output: Path) -> None:
    """Search with the domains that have a relative, and write the hit table to `output`."""
    fold_sizes = Counter(library.folds)
    queries = [domain for domain, fold in zip(library, library.folds, strict=True) if fold_sizes[fold] > 1]
    with tempfile.TemporaryDirectory(dir=output.parent) as directory:
        for file_name, domains in {"queries.fa": queries, "targets.fa": library}.items():
            Path(directory, file_name).write_text("".join(f">{d.id}\n{d.sequence}\n" for d in domains))
        for command in SEARCHES[name][1:]:
            subprocess.run(command, shell=True, cwd=directory, check=True, capture_output=True)
        Path(directory, "output").replace(output)


def run_esm(library: foldbench.Library, output: Path) -> None:
    """Write the mean of ESM-2's last layer over each domain's residues to `output`."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ESM_MODEL)
    model = AutoModel.from_pretrained(ESM_MODEL, add_pooling_layer=False).eval()
    with torch.inference_mode():
        states = (model(**tokenizer(sequence, return_tensors="pt")).last_hidden_state for sequence in library.sequences)
        vectors = np.array([state[0, 1:-1].mean(0).numpy() for state in states])
    with output.open("wb") as file:
        np.save(file, vectors)


def build_scorer(name: str, library: foldbench.Library, output: Path) -> tuple[foldbench.Scorer, dict]:
    """Return the method's scorer and its provenance. Run the method unless `output` exists."""
    if name == "length":
        ratios = np.minimum.outer(library.lengths, library.lengths) / np.maximum.outer(library.lengths, library.lengths)
        return foldbench.matrix(ratios, lower_is_better=False), {"reference": "control: ratio of the lengths"}
    if name == "composition":
        roots = np.sqrt([[sequence.count(r) for r in "ACDEFGHIKLMNPQRSTVWY"] for sequence in library.sequences])
        distances = np.array([np.linalg.norm(roots - row, axis=1) for row in roots])
        origin = "control: distance of the square roots of residue counts"
        return foldbench.matrix(distances, lower_is_better=True), {"reference": origin}
    output.parent.mkdir(parents=True, exist_ok=True)
    if name == "esm2-8m":
        if not output.exists():
            run_esm(library, output)
        facts = {"reference": "ESM-2 8M, cosine of mean vectors", "arguments": [[ESM_MODEL]]}
        facts["program"] = f"transformers {version('transformers')}, torch {version('torch')}"
        return foldbench.embeddings(np.load(output), ids=library.ids), facts
    if not output.exists():
        run_search(name, library, output)
    version_command, *commands = SEARCHES[name]
    text = subprocess.run(f"{version_command} 2>&1", shell=True, capture_output=True, text=True).stdout
    program = f"{name} {re.search(r'\d+[.-]\w+(\.\w+)?', text)[0]}"
    facts = {"reference": program, "program": program, "arguments": [command.split() for command in commands]}
    return foldbench.hits(output, symmetric=False), facts


def round_values(values: np.ndarray) -> list[float]:
    """Keep six significant digits, which halves the size of the file."""
    return [float(f"{value:.6g}") for value in values.tolist()]


def convert_result(result: foldbench.Result, facts: dict) -> StoredResult:
    columns = {}
    for field in result.columns.fields:
        if not field.formula:
            values = result.columns[field.name]
            is_z_score = field.name.startswith("top_z")
            columns[field.name] = values.dtype.str, round_values(values) if is_z_score else values.tolist()
    return StoredResult(
        fingerprint=result.fingerprint,
        metrics=result.metrics,
        columns=columns,
        facts={key: value for key, value in result.facts.items() if key == "ranked_by"} | facts,
        curve={key: round_values(values) for key, values in result.curve.items()},
        evalue_curve={key: round_values(values) for key, values in result.evalue_curve.items()},
        trusted_score=result.trusted_score,
    )


def build_references(outputs: Path) -> None:
    for library_name, protocols in BUNDLED_PROTOCOLS.items():
        library, stored = foldbench.Library.load(library_name), {}
        for name in BUNDLED_METHODS:
            scorer, facts = build_scorer(name, library, outputs / library_name / f"{name}.out")
            stored[name] = {p: convert_result(foldbench.evaluate(scorer, library, p), facts) for p in protocols}
            print(library_name, facts["reference"], stored[name]["fold"].metrics["adjusted_rank"])
        content = lzma.compress(msgspec.json.encode(stored), preset=9)
        (DATA_DIRECTORY / f"{library_name}.references.json.xz").write_bytes(content)


def check_reference(name: str, outputs: Path) -> None:
    library = foldbench.Library.load("scope1500")
    scorer, facts = build_scorer(name, library, outputs / f"{name}.out")
    actual, expected = foldbench.evaluate(scorer, library), foldbench.load_references(library)[name]
    for metric, value in expected.metrics.items():
        if value is not None and not np.isclose(actual.metrics[metric], value, rtol=1e-6, atol=0):
            sys.exit(f"{metric} is {actual.metrics[metric]} ({facts}), and {value} is stored ({expected.facts})")
    print(f"{facts['reference']}: {len(expected.metrics)} metrics equal the stored ones")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--outputs", type=Path, metavar="DIRECTORY", help="keep and reuse the methods' raw outputs")
    parser.add_argument("--check", choices=BUNDLED_METHODS, metavar="NAME", help="rerun one method and compare")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if args.check:
            check_reference(args.check, Path(directory))
        else:
            build_references(args.outputs or Path(directory))


if __name__ == "__main__":
    main()
