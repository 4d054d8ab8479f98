"""PyTorch's tensors and files. `make models` runs these, since `make test` has no torch."""

import pickle

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from pytest_foldbench import FoldbenchError, Library, classifier, embeddings, evaluate, matrix, per_query

LIBRARY = Library.load("scope82")
IDS = LIBRARY.ids
# Small integers, so that bfloat16 holds them and their means are exact.
FOLD_CENTRES = np.random.default_rng(1).integers(-50, 50, (82, 12))[np.unique(LIBRARY.folds, return_inverse=True)[1]]
ARRAY = (FOLD_CENTRES + np.random.default_rng(0).integers(-50, 50, (82, 12))).astype("float32")
TENSOR = torch.tensor(ARRAY)
EXPECTED = evaluate(embeddings(ARRAY), LIBRARY)
KINDS = {
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "float16": lambda tensor: tensor.half(),
    "requires_grad": lambda tensor: tensor.clone().requires_grad_() * 1,
}


@pytest.mark.parametrize("kind", KINDS)
def test_tensors_give_the_same_as_arrays(kind):
    table = KINDS[kind](TENSOR)
    by_id = dict(zip(IDS, table, strict=True))
    sources = [
        table,
        list(table),
        by_id,
        {"ids": IDS[::-1], "embeddings": table.flip(0)},
        lambda domains: torch.stack([by_id[domain.id] for domain in domains]).squeeze(),
        lambda domains: [by_id[domain.id] for domain in domains],
    ]
    for source in sources:
        assert evaluate(embeddings(source), LIBRARY).queries == EXPECTED.queries


@pytest.mark.parametrize("kind", KINDS)
def test_scores_may_be_tensors(kind):
    array = np.random.default_rng(0).integers(0, 200, (82, 82)).astype("float32")
    scores, classes = KINDS[kind](torch.tensor(array)), sorted(set(LIBRARY.folds))[:20]
    expected = evaluate(matrix(array), LIBRARY).metrics
    assert evaluate(matrix(scores), LIBRARY).metrics == expected
    assert evaluate(per_query(lambda query, _: scores[IDS.index(query.id)]), LIBRARY).metrics == expected
    expected = evaluate(classifier(array[:, :20], classes), LIBRARY).metrics
    assert evaluate(classifier(scores[:, :20], classes), LIBRARY).metrics == expected


def write_esm_extract_files(directory, *included):
    """A file is named by its FASTA header, in which a slash makes a subdirectory."""
    for domain, vector in zip(LIBRARY, TENSOR, strict=True):
        offsets = torch.arange(len(domain.sequence)) - (len(domain.sequence) - 1) / 2
        entries = {
            "mean_representations": {0: vector + 9, 6: vector},
            "representations": {6: vector + offsets[:, None]},
            "bos_representations": {6: vector + 9},
        }
        label = f"{domain.id} a.1.1.1 (A:) Protozoan/bacterial hemoglobin {{E. coli}}"
        (file := directory / f"{label}.pt").parent.mkdir(parents=True)
        torch.save({"label": label, **{name: entries[name] for name in included}}, file)


BY_ID = {id: vector.bfloat16() for id, vector in zip(IDS, TENSOR, strict=True)}
BARE_PICKLE = r"\.pt: it is truncated, or a bare pickle"
FILES = {
    "table.pt": (lambda path: torch.save(torch.nn.Parameter(TENSOR), path), {}),
    "by_id.pth": (lambda path: torch.save(BY_ID, path), {}),
    "with_ids.pt": (lambda path: torch.save({"ids": list(IDS[::-1]), "x": TENSOR.flip(0)}, path), {}),
    "by_id.safetensors": (lambda path: save_file(BY_ID, path), {}),
    "means": (lambda path: write_esm_extract_files(path, "bos_representations", "mean_representations"), {"layer": 6}),
    "per_token": (lambda path: write_esm_extract_files(path, "representations"), {"pool": "mean"}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_same_in_every_interface(name, cli, project):
    save, options = FILES[name]
    save(path := project.path / name)
    assert evaluate(embeddings(path, **options), LIBRARY).queries == EXPECTED.queries

    keys = {"embeddings": name, **options}
    (project.path / "foldbench.toml").write_text("[methods.m]\n" + "".join(f"{k} = {v!r}\n" for k, v in keys.items()))
    assert project.run_update().results[0]["metrics"] == EXPECTED.metrics

    arguments = [f"--{option}={value}" for option, value in options.items()]
    run = cli("score", "--embeddings", path, "--library", "scope82", *arguments, report=str(project.path / "out.json"))
    assert run.results[0]["metrics"] == EXPECTED.metrics


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (torch.save, r"\.pt holds more than plain tensors"),
        (lambda content, path: path.write_bytes(pickle.dumps(content)), BARE_PICKLE),
        (lambda content, path: torch.save(content, path, _use_new_zipfile_serialization=False), BARE_PICKLE),
    ],
)
def test_a_file_cannot_run_code(save, cause, tmp_path):
    class FileCreator:
        def __reduce__(self):
            return open, (str(tmp_path / "created"), "w")

    save({IDS[0]: FileCreator()}, tmp_path / f"{IDS[0]}.pt")
    for source in (tmp_path / f"{IDS[0]}.pt", tmp_path):
        with pytest.raises(FoldbenchError, match=cause):
            evaluate(embeddings(source), Library("x", IDS[:3], "aab"))
        for id in IDS[1:3]:
            torch.save(TENSOR[0], tmp_path / f"{id}.pt")
    assert not (tmp_path / "created").exists()


def test_a_release_of_torch_that_lets_a_file_run_code_is_refused(tmp_path, monkeypatch):
    torch.save(TENSOR, tmp_path / "x.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(FoldbenchError, match="Upgrade torch"):
        evaluate(embeddings(tmp_path / "x.pt"), LIBRARY)


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_file_that_is_truncated_is_refused(fraction, tmp_path):
    torch.save(TENSOR, path := tmp_path / "x.pt")
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FoldbenchError, match=r"can't read .*x\.pt.*a complete file"):
        evaluate(embeddings(path), LIBRARY)
