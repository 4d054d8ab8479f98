"""Batches of similar length, and the vector cache."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest

from pytest_foldbench import FoldbenchError, Library, embeddings, evaluate

LIBRARY = Library.load("scope82")
WEIGHTS = np.random.default_rng(0).normal(size=(128, 16))


def get_sequence(domain):
    return domain.sequence


class RecordingModel:
    """Records the sequences that it embeds."""

    def __init__(self, seed=0, read=get_sequence, dimension_count=16):
        self.weights = np.random.default_rng(seed).normal(size=(128, dimension_count))
        self.read, self.sequences = read, []

    def __call__(self, domains):
        self.sequences += [domain.sequence for domain in domains]
        return [self.weights[list(self.read(domain).encode())].mean(axis=0) for domain in domains]


@pytest.fixture
def evaluate_cached(tmp_path):
    def evaluate_cached(model, library=LIBRARY, key="toy", **options):
        options = {"batch_size": 10, "lower_is_better": False, **options}
        return evaluate(embeddings(model, cache=tmp_path / "cache", key=key, **options), library)

    return evaluate_cached


def count_embedded(evaluate_cached, library=LIBRARY, read=get_sequence, **options):
    evaluate_cached(model := RecordingModel(read=read), library, spot_check=False, **options)
    return len(model.sequences)


def make_library(selection=slice(None), **changes):
    columns = {
        "ids": LIBRARY.ids[selection],
        "labels": LIBRARY.labels[selection],
        "sequences": LIBRARY.sequences[selection],
    }
    return Library("variant", **{**columns, **changes})


def list_batch_files(tmp_path):
    return sorted(tmp_path.glob("cache/*/*.npz"))


def test_the_longest_domains_come_first():
    evaluate(embeddings(model := RecordingModel(), batch_size=10, spot_check=False), LIBRARY)
    assert list(map(len, model.sequences)) == sorted(LIBRARY.lengths, reverse=True)


def test_padding_is_detected_although_the_shortest_domain_is_alone_in_its_batch():
    def embed_domains(domains):
        padding = max(len(domain.sequence) for domain in domains)
        return RecordingModel(read=lambda domain: domain.sequence.ljust(padding))(domains)

    with pytest.raises(FoldbenchError, match="alone and in its batch"):
        evaluate(embeddings(embed_domains, batch_size=81), LIBRARY)


def test_a_warm_run_embeds_only_the_probes_and_gives_the_same_result(evaluate_cached):
    expected = evaluate(embeddings(RecordingModel()), LIBRARY).queries
    assert evaluate_cached(RecordingModel()).queries == expected
    warm = evaluate_cached(model := RecordingModel())
    assert warm.queries == expected
    assert len(model.sequences) <= 6  # the longest, the shortest, a multiple of 64, every letter, two more
    assert warm.notes == ["82 of 82 vectors came from the cache"]


def test_another_library_computes_only_what_is_new(evaluate_cached):
    assert count_embedded(evaluate_cached, make_library(slice(60))) == 60
    assert count_embedded(evaluate_cached) == 22
    assert count_embedded(evaluate_cached, make_library(ids=map(str, range(82)))) == 0
    assert count_embedded(evaluate_cached, make_library(sequences=["ACDEF", *LIBRARY.sequences[1:]])) == 1


@pytest.mark.parametrize("options", [{"key": "Toy"}, {"key": "../toy"}, {"pool": "mean"}])
def test_another_key_or_pooling_shares_nothing(evaluate_cached, options, tmp_path):
    count_embedded(evaluate_cached)
    assert count_embedded(evaluate_cached, **options) == 82
    assert len(list_batch_files(tmp_path)) == 18


def test_the_queries_function_has_vectors_of_its_own(evaluate_cached):
    expected = evaluate(embeddings(RecordingModel(), query_source=RecordingModel(1)), LIBRARY).queries
    assert evaluate_cached(RecordingModel(), query_source=RecordingModel(1)).queries == expected


def read_extra_in_fork(domain):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    (child := context.Process(target=lambda: results.put(domain.extras["read"]))).start()
    child.join()
    return results.get()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "read", [lambda d: d.extras["read"], lambda d: pickle.loads(pickle.dumps(d)).extras["read"], read_extra_in_fork]
)
def test_an_extra_that_is_read_counts(evaluate_cached, read):
    def make_extra_library(*extra):
        return Library("x", "xyz", "aab", sequences="ACD", extras={"read": extra})

    count_embedded(evaluate_cached, make_extra_library("H", "E", "L"), read)
    assert count_embedded(evaluate_cached, make_extra_library("H", "E", "HH"), read) == 1


def test_every_element_of_an_array_extra_counts(evaluate_cached):
    def count_with_coordinates(coordinates):
        library = Library("x", "xyz", "aab", sequences="ACD", extras={"xyz": list(coordinates)})
        return count_embedded(evaluate_cached, library, lambda domain: domain.sequence * len(domain.extras["xyz"]))

    coordinates = np.zeros((3, 400, 3))
    assert count_with_coordinates(coordinates) == 3
    coordinates[1, 200, 0] = 1e-12
    assert count_with_coordinates(coordinates) == 1


def test_an_extra_that_is_not_read_is_not_touched(evaluate_cached, tmp_path):
    library = make_library(extras={"structure": [tmp_path / "not yet fetched"] * 82})
    assert count_embedded(evaluate_cached, library) == 82
    assert count_embedded(evaluate_cached) == 0
    assert (
        count_embedded(evaluate_cached, library, lambda domain: str("structure" in domain.extras), key="asks by name")
        == 82
    )


def test_an_extra_that_was_missing_counts_once_it_is_there(evaluate_cached):
    def read_text(domain):
        return domain.sequence + domain.extras.get("more", "")

    count_embedded(evaluate_cached, read=read_text)
    assert count_embedded(evaluate_cached, make_library(extras={"more": ["HHH"] * 82}), read_text) == 82


def test_a_file_counts_by_its_content(evaluate_cached, tmp_path):
    files = [tmp_path / f"{name}.pdb" for name in "xyz"]
    for file in files:
        file.write_text(file.name)
    library = Library("x", "xyz", "aab", sequences="ACD", extras={"structure": files})
    count_embedded(evaluate_cached, library, read := lambda domain: domain.extras["structure"].read_text())
    files[0].write_text("moved atoms")
    assert count_embedded(evaluate_cached, library, read) == 1


def test_the_id_counts_if_it_is_read(evaluate_cached):
    count_embedded(evaluate_cached, read=lambda domain: domain.id)
    assert count_embedded(evaluate_cached, make_library(ids=["new", *LIBRARY.ids[1:]]), lambda domain: domain.id) == 1


@pytest.mark.parametrize("first", [LIBRARY, make_library(slice(40))], ids=["warm", "half warm"])
@pytest.mark.parametrize("changed", [RecordingModel(1), RecordingModel(dimension_count=9)])
def test_a_changed_model_under_an_old_key_is_an_error_and_adds_nothing(evaluate_cached, first, changed, tmp_path):
    evaluate_cached(RecordingModel(), first)
    before = list_batch_files(tmp_path)
    with pytest.raises(FoldbenchError, match=r"differs from the one in the cache.*new `key`, or delete .*cache.toy-"):
        evaluate_cached(changed)
    assert list_batch_files(tmp_path) == before


def test_a_change_as_small_as_rounding_is_computed_again_once(evaluate_cached):
    def make_tuned_model():
        model = RecordingModel()
        model.weights += 3e-3 * RecordingModel(1).weights
        return model

    evaluate_cached(RecordingModel())
    expected = evaluate(embeddings(make_tuned_model()), LIBRARY).queries
    first = evaluate_cached(make_tuned_model())
    assert first.queries == expected
    assert "computed again" in first.notes[0]
    second = evaluate_cached(make_tuned_model())
    assert second.queries == expected
    assert second.notes == ["82 of 82 vectors came from the cache"]


def test_a_model_that_always_rounds_that_much_keeps_its_cache(evaluate_cached):
    generator = np.random.default_rng(0)

    def embed_domains(domains):
        return RecordingModel()(domains) * generator.normal(1, 4e-3, (len(domains), 16))

    evaluate_cached(embed_domains)
    assert evaluate_cached(embed_domains).notes == ["82 of 82 vectors came from the cache"]


def test_each_run_that_wrote_to_the_cache_is_checked(evaluate_cached):
    ordinary = LIBRARY.lengths.argsort()[40]
    evaluate_cached(
        RecordingModel(), make_library(queries=(others := np.delete(LIBRARY.ids, ordinary)), targets=others)
    )
    evaluate_cached(RecordingModel(1), spot_check=False)
    with pytest.raises(FoldbenchError, match=f"'{LIBRARY.ids[ordinary]}' differs from the one in the cache"):
        evaluate_cached(RecordingModel())


def test_vectors_that_fail_the_spot_check_are_not_cached(evaluate_cached, tmp_path):
    generator = np.random.default_rng(0)
    with pytest.raises(FoldbenchError, match="randomness"):
        evaluate_cached(lambda domains: generator.random((len(domains), 16)))
    assert not list_batch_files(tmp_path)


def test_after_a_kill_the_next_run_computes_only_the_rest(tmp_path):
    script = """
import os, signal, sys, pytest_foldbench as foldbench
def embed(domains):
    if len(domains) == 10 and len(domains[0].sequence) <= int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return [[len(domain.sequence), 100] for domain in domains]
print(foldbench.evaluate(foldbench.embeddings(embed, batch_size=10, cache="cache", key="toy"), "scope82").notes)
"""
    command, fifth_batch_length = [sys.executable, "-c", script], sorted(LIBRARY.lengths)[-41]
    assert subprocess.run([*command, str(fifth_batch_length)], cwd=tmp_path).returncode == -signal.SIGKILL
    assert b"40 of 82 vectors came from the cache" in subprocess.check_output([*command, "0"], cwd=tmp_path)


@pytest.mark.parametrize(
    "corrupt_bytes", [lambda data: data[:-200], lambda data: b"", lambda d: d[:-600] + b"?!" + d[-598:]]
)
def test_a_damaged_file_is_computed_again(evaluate_cached, corrupt_bytes, tmp_path):
    expected = evaluate_cached(RecordingModel()).queries
    file = list_batch_files(tmp_path)[0]
    file.write_bytes(corrupt_bytes(file.read_bytes()))
    result = evaluate_cached(RecordingModel())
    assert result.queries == expected
    assert result.notes[0] == "72 of 82 vectors came from the cache"
    assert "damaged" in result.notes[1]
    assert count_embedded(evaluate_cached) == 0


def test_two_runs_can_fill_one_cache_at_the_same_time(evaluate_cached):
    barrier = Barrier(2, timeout=60)

    def embed_domains(domains):
        barrier.wait()
        return RecordingModel()(domains)

    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: evaluate_cached(embed_domains), range(2))
    assert one.queries == other.queries
    warm = evaluate_cached(embed_domains, spot_check=False)  # a call would time out at the barrier
    assert warm.queries == one.queries
    assert warm.notes == ["82 of 82 vectors came from the cache"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (RecordingModel(), {"cache": "directory"}, "needs a `key`"),
        (RecordingModel(), {"key": "toy"}, "`cache` must be the path of a directory"),
        (RecordingModel(), {"cache": True, "key": "toy"}, "`cache` must be the path of a directory"),
        (RecordingModel(), {"cache": __file__, "key": "toy"}, "can't write"),
        (np.eye(82), {"cache": "directory", "key": "toy"}, "Leave them out"),
    ],
)
def test_bad_settings_are_refused(source, options, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(embeddings(source, **options), LIBRARY)


REPEATED = """
@foldbench.method(repeats=3)
def m(foldbench_repeat):
    weights = np.random.default_rng(foldbench_repeat).normal(size=(128, 16))
    def embed(domains):
        return [weights[list(d.sequence.encode())].mean(axis=0) + %s for d in domains]
    return foldbench.embeddings(embed, lower_is_better=False, %s)
"""


@pytest.mark.parametrize("spot_check", [True, False])
def test_repeats_that_share_a_key_keep_their_own_vectors(project, spot_check):
    project.write_module(REPEATED % (0, ""))
    expected = project.run_update().results[0]["metrics"]
    project.write_module(REPEATED % (0, f"cache='cache', key='shared', spot_check={spot_check}"))
    assert project.run_gate().results[0]["metrics"] == expected
    assert project.run_gate().results[0]["metrics"] == expected


def test_a_function_that_is_random_cannot_be_cached_even_with_repeats(project):
    project.write_module(REPEATED % ("np.random.random(16)", "cache='cache', key='shared'"))
    assert "differs from call to call" in project.run_update().text


def embed_with_fault(domains):
    """The fault comes from the environment, so that only the spot check can find it."""
    fault, sequences = os.environ.get("FAULT"), [domain.sequence for domain in domains]
    if fault == "padding":
        sequences = [sequence.ljust(max(map(len, sequences))) for sequence in sequences]
    elif fault == "reversed":
        sequences.reverse()
    elif fault == "multiple of 64":
        sequences = [sequence if len(sequence) % 64 else sequence[:-32] for sequence in sequences]
    elif fault in ("X", "U"):
        sequences = [sequence.partition(fault)[0] for sequence in sequences]
    return [WEIGHTS[list(sequence.encode())].mean(axis=0) for sequence in sequences]


@pytest.mark.parametrize("fault", ["padding", "reversed", "multiple of 64", "X", "U"])
def test_a_fault_outside_the_code_is_found_with_a_warm_cache(evaluate_cached, fault, monkeypatch):
    generator = np.random.default_rng(0)
    sequences = ["".join(generator.choice(list("ACDEFGHIKL"), length)) for length in range(41, 123)]
    sequences[50] = sequences[50][:-1] + "X"
    sequences[55] = "ACDEFGHIKLXX" + sequences[55][12:]
    sequences[60] = "ACDEFGHIKLU" + sequences[60][11:]
    evaluate_cached(embed_with_fault, library := make_library(sequences=sequences))
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(FoldbenchError, match="differs from the one in the cache"):
        evaluate_cached(embed_with_fault, library)


class InterruptedModel:
    """Raises KeyboardInterrupt after $CALL_COUNT calls, which leaves the same files as `kill -9`."""

    def __init__(self, scale):
        # The common component makes a different model as close as bfloat16 rounding.
        self.weights, self.call_count = WEIGHTS + 300 + scale * RecordingModel(1).weights, 0

    def __call__(self, domains):
        self.call_count += 1
        if str(self.call_count) == os.environ.get("CALL_COUNT"):
            raise KeyboardInterrupt
        return [self.weights[list(domain.sequence.encode())].mean(axis=0) for domain in domains]


def test_a_partial_fill_is_not_mixed_with_a_slightly_different_model(evaluate_cached, monkeypatch, tmp_path):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("CALL_COUNT", "7")
        evaluate_cached(InterruptedModel(0), similarity="euclidean", lower_is_better=True)
    assert list_batch_files(tmp_path)
    expected = evaluate(embeddings(InterruptedModel(2), similarity="euclidean"), LIBRARY)
    assert (
        evaluate_cached(InterruptedModel(2), similarity="euclidean", lower_is_better=True).queries == expected.queries
    )
