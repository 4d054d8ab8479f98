"""Trained models and structures: files of vectors, the cache, classifiers, splits and archives."""

import io
import shutil
import sys
import tarfile
from functools import partial

import h5py
import numpy as np
from safetensors.numpy import save_file

import pytest_foldbench as foldbench

from .timing import FOLDBENCH, Case, ProcessTimer, make_call_timer, make_gate_timer

# Few enough that the ranking doesn't hide the rest.
QUERIES = 200


def iter_vector_file_cases(workload):
    vectors, library = workload.make_vectors(), workload.select_queries(QUERIES)
    spec, by_id = workload.write_spec(QUERIES), dict(zip(library.ids, vectors, strict=True))
    np.savez(workload.directory / "vectors.npz", **by_id)
    save_file(by_id, workload.directory / "vectors.safetensors")
    with h5py.File(workload.directory / "vectors.h5", "w") as file:
        file.update(by_id)
    in_memory = {"an array": make_call_timer(foldbench.evaluate, foldbench.embeddings(vectors), library)}
    for suffix in ("npz", "safetensors", "h5"):
        path = workload.directory / f"vectors.{suffix}"
        yield Case(
            f".{suffix}, Python", make_call_timer(foldbench.evaluate, foldbench.embeddings(path), library), in_memory
        )
        yield Case(
            f".{suffix}, command line", ProcessTimer(FOLDBENCH, "score", "--embeddings", path, "--library", spec)
        )
    yield Case(".safetensors, pytest", make_gate_timer(workload.directory, spec, "embeddings('vectors.safetensors')"))

    def embed_domains(domains):
        return [by_id[domain.id] for domain in domains]

    def evaluate_with_cache():
        return foldbench.evaluate(
            foldbench.embeddings(embed_domains, cache=workload.directory / "cache", key="one"), library
        )

    def time_cold_cache():
        shutil.rmtree(workload.directory / "cache", ignore_errors=True)
        return make_call_timer(evaluate_with_cache)()

    uncached = {"no cache": make_call_timer(foldbench.evaluate, foldbench.embeddings(embed_domains), library)}
    yield Case("an empty cache", time_cold_cache, uncached)
    yield Case("a full cache", make_call_timer(evaluate_with_cache), uncached)


def iter_classifier_cases(workload):
    from sklearn.metrics import top_k_accuracy_score

    classes, library = np.unique(workload.library.folds), workload.select_queries(20_000)
    scores = workload.random.standard_normal((len(library.query_positions), len(classes)), np.float32)
    true = workload.folds[: len(scores)]
    scores[np.arange(len(scores)), true] += 2
    np.save(workload.directory / "classes.npy", scores)
    timer = make_call_timer(foldbench.evaluate, foldbench.classifier(scores, classes.tolist()), library)
    peer = make_call_timer(top_k_accuracy_score, true, scores, k=5, labels=np.arange(len(classes)))
    yield Case(f"{len(scores):,} x {len(classes):,}, Python", timer, {"top_k_accuracy_score": peer})
    yield Case(
        "pytest",
        make_gate_timer(
            workload.directory, workload.write_spec(20_000), f"classifier('classes.npy', {classes.tolist()})"
        ),
    )


def iter_split_cases(workload):
    library = workload.library
    yield Case("`split`", make_call_timer(library.split, by="superfamily", test=0.2))
    train, test = library.split(by="superfamily", test=0.2)
    yield Case("`without`", make_call_timer(library.without, test, by="superfamily"))
    training = workload.directory / "train.tsv"
    training.write_text("".join(f"{i}\t{x}\n" for i, x in zip(train.ids, train.labels, strict=True)))
    yield Case("`library overlap`", ProcessTimer(FOLDBENCH, "library", "overlap", workload.labels, training))
    workload.write_table("hits.m8", workload.iter_hit_frames(20))
    run = partial(make_gate_timer, workload.directory, workload.labels, "hits('hits.m8')")
    yield Case("`trained_on`, pytest", run("trained_on='train.tsv'", "trained"), {"without": run()})
    yield Case("`repeats=5`, pytest", run("repeats=5", "repeated"), {"one run": run()})


def iter_archive_cases(workload):
    text = b"ATOM      1  CA  ALA A   1      11.104   6.134  -6.504  1.00  0.00           C\n" * 150
    with tarfile.open(workload.directory / "pdb.tar.gz", "w:gz", compresslevel=1) as archive:
        for id in workload.library.ids:
            member = tarfile.TarInfo(f"pdb/{id}.pdb")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    (workload.directory / "folded.toml").write_text('labels = "labels.tsv"\n[extras]\nstructure = "pdb.tar.gz"\n')
    code = "import pytest_foldbench as f; f.Library.load('folded.toml').domains[0].extras['structure']"
    timer = ProcessTimer("env", "FOLDBENCH_CACHE=cache", sys.executable, "-c", code, cwd=workload.directory)

    def time_without_cache(process):
        shutil.rmtree(workload.directory / "cache", ignore_errors=True)
        (workload.directory / "cache").mkdir()
        return process()

    tar = ProcessTimer("tar", "xzf", "pdb.tar.gz", "-C", "cache", cwd=workload.directory)
    yield Case("unpacking", partial(time_without_cache, timer), {"tar": partial(time_without_cache, tar)})
    timer()
    yield Case("once unpacked", timer)
