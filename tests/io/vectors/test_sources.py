"""Every file format gives the result of the same vectors in memory. tests/with_torch covers PyTorch's formats."""

import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pytest
from safetensors.numpy import save_file

from pytest_foldbench import FoldbenchError, Library, embeddings, evaluate, matrix
from pytest_foldbench.core import input_limits

LIBRARY = Library.load("scope82")
IDS = LIBRARY.ids
# Small integers, so that bfloat16 holds them and their means are exact.
FOLD_CENTRES = np.random.default_rng(1).integers(-50, 50, (82, 12))[np.unique(LIBRARY.folds, return_inverse=True)[1]]
VECTORS = (FOLD_CENTRES + np.random.default_rng(0).integers(-50, 50, (82, 12))).astype("float32")
BY_ID = dict(zip(IDS, VECTORS, strict=True))
FRAME = pd.DataFrame(VECTORS, IDS)[::-1]
EXPECTED = evaluate(embeddings(VECTORS), LIBRARY)


def make_residue_array(domain):
    """A row for each residue, whose mean is the domain's vector."""
    offsets = np.arange(len(domain.sequence), dtype="float32")
    return BY_ID[domain.id] + (offsets - offsets.mean())[:, None]


PER_RESIDUE = {domain.id: make_residue_array(domain) for domain in LIBRARY}


def write_hdf5(path, arrays, hashed=False):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for number, (name, array) in enumerate(arrays.items()):
            data = file.create_dataset(f"{number * 7919:x}" if hashed else name, data=array)
            if hashed:
                data.attrs["original_id"] = name


def write_directory(path, arrays, save=lambda file, array: np.save(f"{file}.npy", array)):
    path.mkdir()
    (path / "README.txt").write_text("not a vector")
    for name, array in arrays.items():
        save(path / name, array)


def map_arrays(function, arrays=BY_ID):
    return {id: function(array) for id, array in arrays.items()}


def stack_layers(array):
    return np.stack([array * 0 + 1, array, -array + 3])


FILES = {
    "uniprot.h5": (lambda path: write_hdf5(path, map_arrays(np.float16)), {}),
    "mixed_types.h5": (lambda path: write_hdf5(path, BY_ID | {id: BY_ID[id].astype(">i4") for id in IDS[::2]}), {}),
    "bio_embeddings.h5": (lambda path: write_hdf5(path, BY_ID, hashed=True), {}),
    "slashes.H5": (lambda path: write_hdf5(path, {f"{id}/1-99": v for id, v in BY_ID.items()}), {}),
    "table.hdf5": (lambda path: write_hdf5(path, {"ids": list(IDS[::-1]), "vectors": VECTORS[::-1]}), {}),
    "residues.h5": (lambda path: write_hdf5(path, PER_RESIDUE), {"pool": "mean"}),
    "seqvec.h5": (lambda path: write_hdf5(path, map_arrays(stack_layers, PER_RESIDUE)), {"pool": "mean", "layer": 1}),
    "groups.h5": (
        lambda path: write_hdf5(path, {f"{i}/{n}": v + n for i, v in BY_ID.items() for n in (0, 9)}),
        {"layer": 0},
    ),
    "layers.npy": (lambda path: np.save(path, np.stack(list(map(stack_layers, VECTORS)))), {"layer": -2}),
    "layers.npz": (lambda path: np.savez(path, ids=IDS[::-1], **{"5": VECTORS, "6": VECTORS[::-1]}), {"layer": 6}),
    "residues.npz": (lambda path: np.savez_compressed(path, **PER_RESIDUE), {"pool": "mean"}),
    "by_id.safetensors": (lambda path: save_file(BY_ID, path), {}),
    "bfloat16.safetensors": (lambda path: save_file({"all": VECTORS.astype(ml_dtypes.bfloat16)}, path), {}),
    "hidden_states.npz": (
        lambda path: np.savez(path, **map_arrays(lambda array: stack_layers(array)[:, None], PER_RESIDUE)),
        {"pool": "mean", "layer": 1},
    ),
    "fortran.npz": (lambda path: np.savez(path, np.asfortranarray(VECTORS)), {}),
    "pandas.csv": (lambda path: FRAME.to_csv(path), {}),
    "index.tsv.gz": (lambda path: FRAME.add_prefix("dim_").reset_index(names="id").to_csv(path, sep="\t"), {}),
    "trailing.csv": (lambda path: path.write_text(FRAME.to_csv().replace("\n", ",\n")), {}),
    "no_ids.txt": (lambda path: np.savetxt(path, VECTORS), {}),
    "wide.parquet": (
        lambda path: pl.DataFrame(VECTORS[::-1]).with_columns(id=pl.Series(IDS[::-1])).write_parquet(path),
        {},
    ),
    "lists.parquet": (
        lambda path: (
            pl.DataFrame(
                {"label": LIBRARY.labels, "entry": IDS, "length": LIBRARY.lengths, "embedding": VECTORS.tolist()}
            )
            .reverse()
            .write_parquet(path)
        ),
        {},
    ),
    "batches_of_one": (
        lambda path: write_directory(path, map_arrays(lambda array: array[None], PER_RESIDUE)),
        {"pool": "mean"},
    ),
    "named_layers": (
        lambda path: write_directory(path, BY_ID, lambda f, v: np.savez(f"{f}.npz", a=v + 9, b=v)),
        {"layer": "b"},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_same_in_python_and_on_the_command_line(name, cli, tmp_path):
    save, options = FILES[name]
    save(tmp_path / name)
    assert evaluate(embeddings(tmp_path / name, **options), LIBRARY).queries == EXPECTED.queries
    arguments = [f"--{option}={value}" for option, value in options.items()]
    [result] = cli("score", "--embeddings", name, "--library", "scope82", *arguments, report="out.json").results
    assert result["metrics"] == EXPECTED.metrics


def test_files_give_the_same_from_foldbench_toml(project):
    tables = []
    for name, (save, options) in FILES.items():
        save(project.path / name)
        tables += [f"[methods.{name!r}]", f"embeddings = {name!r}", *(f"{k} = {v!r}" for k, v in options.items())]
    (project.path / "foldbench.toml").write_text("\n".join(tables))
    assert [result["metrics"] for result in project.run_update().results] == [EXPECTED.metrics] * len(FILES)


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (VECTORS.astype(ml_dtypes.bfloat16), {}),
        (lambda domains: [make_residue_array(domain) for domain in domains], {"pool": "mean"}),
        (
            lambda domains: np.squeeze([make_residue_array(domain) for domain in domains]),
            {"pool": "mean", "batch_size": 1},
        ),
        (lambda domains: {domain.id: {3: 1, 4: BY_ID[domain.id]} for domain in domains}, {"layer": 4}),
        (map_arrays(lambda array: {"label": "x", "representations": {6: array}}, PER_RESIDUE), {"pool": "mean"}),
    ],
)
def test_sources_in_memory_give_the_same(source, options):
    assert evaluate(embeddings(source, **options), LIBRARY).queries == EXPECTED.queries


def test_a_tensor_that_only_supports_dlpack_gives_the_same():
    class Tensor:
        __dlpack__, __dlpack_device__ = VECTORS.__dlpack__, VECTORS.__dlpack_device__

    assert evaluate(embeddings(Tensor()), LIBRARY).queries == EXPECTED.queries


def test_a_numeric_column_beside_the_dimensions_is_refused(tmp_path):
    FRAME.add_prefix("dim_").assign(length=LIBRARY.lengths).to_csv(tmp_path / "vectors.csv")
    with pytest.raises(FoldbenchError, match=r"the column 'length' of .*vectors\.csv is not numbered"):
        evaluate(embeddings(tmp_path / "vectors.csv"), LIBRARY)


def test_a_matrix_may_be_bfloat16():
    scores = np.random.default_rng(0).integers(0, 200, (82, 82))
    expected = evaluate(matrix(scores), LIBRARY).metrics
    assert evaluate(matrix(scores.astype(ml_dtypes.bfloat16)), LIBRARY).metrics == expected


def make_padded_arrays(domains):
    longest = max(len(domain.sequence) for domain in domains)
    return [np.pad(make_residue_array(domain), [(0, longest - len(domain.sequence)), (0, 0)]) for domain in domains]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (PER_RESIDUE, {}, rf"'{IDS[0]}': got an array of shape \(\d+, 12\), not a vector.*pool=\"mean\""),
        (PER_RESIDUE, {"layer": 0}, 'not a vector. For a vector per residue, set pool="mean"'),
        (PER_RESIDUE, {"layer": 0, "pool": "mean"}, "no axis of layers"),
        (VECTORS, {"layer": 0}, "no axis of layers"),
        (map_arrays(stack_layers), {}, "for one per layer, set `layer`"),
        (map_arrays(stack_layers), {"layer": 3}, "has no layer 3. Choose from 0 to 2"),
        (map_arrays(lambda vector: {5: vector, 6: vector}), {}, "holds 5, 6. Choose one with `layer`"),
        (map_arrays(lambda vector: {"mean_representations": {6: vector}}), {"layer": 33}, "has no layer 33, but 6"),
        ({5: VECTORS, 6: VECTORS}, {}, "holds 5, 6, and no id. Choose one with `layer`"),
        ({5: VECTORS, 6: VECTORS}, {"layer": 7}, "holds 5, 6, and no id"),
        ({**BY_ID, IDS[9]: [1, 2]}, {}, f"12 dimensions for '{IDS[0]}' and 2 for '{IDS[9]}'"),
        ({**PER_RESIDUE, IDS[9]: np.ones((0, 12))}, {"pool": "mean"}, rf"'{IDS[9]}': got float64 of shape \(0, 12\)"),
        (make_padded_arrays, {"pool": "mean"}, "A mean would take in the padding"),
        (make_padded_arrays(LIBRARY.domains), {"pool": "mean"}, "A mean would take in the padding"),
        (lambda domains: None, {}, "got None"),
        (VECTORS, {"pool": "max"}, "unknown pool 'max'"),
        (VECTORS, {"layer": [1, 2]}, "a number or a name"),
    ],
)
def test_entries_that_are_not_one_vector_name_the_option(source, options, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(embeddings(source, **options), LIBRARY)


@pytest.mark.parametrize("name", ["uniprot.h5", "by_id.safetensors", "residues.npz", "layers.npy"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_a_file_that_is_truncated_is_refused(name, fraction, tmp_path):
    save, options = FILES[name]
    save(path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(FoldbenchError, match=f"can't read .*{name}.*a complete file"):
        evaluate(embeddings(path, **options), LIBRARY)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--embeddings some.h5", f"some.h5 has no entry for '{IDS[0]}'"),
        ("--embeddings nowhere.pt", "can't read nowhere.pt: No such file"),
        ("--embeddings out.bin", "out.bin is no known file of vectors"),
        ("--embeddings empty", "empty holds no file of vectors"),
        ("--embeddings twice", f"repeated id in twice: '{IDS[0]}'"),
        ("--embeddings some.h5 --evalues", "--evalues is for hit tables"),
        ("some.h5", "write --embeddings before it"),
        ("tiny.tsv --layer 0", "--layer is for --embeddings"),
        ("", "nothing to score"),
    ],
)
def test_the_command_line_refuses_bad_input(arguments, message, cli, tmp_path):
    write_hdf5(tmp_path / "some.h5", dict(list(BY_ID.items())[1:]))
    (tmp_path / "out.bin").touch()
    write_directory(tmp_path / "empty", {})
    write_directory(tmp_path / "twice", {IDS[0]: VECTORS[0]})
    np.savez(tmp_path / "twice" / f"{IDS[0]}.npz", VECTORS[0])
    run = cli("score", "--library", "scope82", *arguments.split())
    assert run.status == 2
    assert message in run.err


def test_embeddings_and_a_matrix_are_scored_in_one_command(cli):
    np.save("vectors.npy", VECTORS)
    np.save("products.npy", VECTORS @ VECTORS.T)
    arguments = "--embeddings vectors.npy products.npy --similarity dot --seconds 1 --seconds 2 --library scope82"
    results = {result["method"]: result for result in cli("score", *arguments.split(), report="out.json").results}
    assert results["vectors"]["metrics"] == results["products"]["metrics"]
    assert results["vectors"]["seconds"] == 1


@pytest.mark.parametrize(("name", "package"), [("x.h5", "h5py"), ("x.safetensors", "safetensors"), ("x.pt", "torch")])
def test_a_missing_package_is_named(name, package, tmp_path, monkeypatch):
    (tmp_path / name).touch()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(FoldbenchError, match=f"{name} needs the package {package}"):
        evaluate(embeddings(tmp_path / name), LIBRARY)


@pytest.mark.parametrize("name", ["table.hdf5", "residues.npz"])
def test_an_array_past_the_limit_is_refused(name, tmp_path, monkeypatch):
    FILES[name][0](tmp_path / name)
    monkeypatch.setattr(input_limits, "ARCHIVE_BYTES", 2000)
    with pytest.raises(FoldbenchError, match="over the limit"):
        evaluate(embeddings(tmp_path / name), LIBRARY)


def test_arrays_per_residue_are_not_all_held_at_once(tmp_path):
    arrays = map_arrays(lambda array: np.tile(array, 30), PER_RESIDUE)
    write_hdf5(tmp_path / "residues.h5", arrays)
    tracemalloc.start()
    evaluate(embeddings(tmp_path / "residues.h5", pool="mean"), LIBRARY)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sum(array.nbytes for array in arrays.values()) / 4
