"""A saved library loads again as the same library."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.io.libraries.saving import format_library_files

LABELS = {
    "scop": ["a.1.1.1", "a.1.1.2", "b.2.1", "c.3"],
    "cath": ["1.10.8.10", "1.10.8", "3.40.50.300"],
    "ecod": ["2003.1.1.43", "2003.1", "7"],
    "levels": ["tim.aldolase.3", "tim", ".PF1", "1.2.3", "TIM barrel.x"],
    "flat": ["globin", "7", "a.1.1.1", "1.10", "four-helix, up and down", 'the "β" fold', "length=4"],
}
ORDINARY_IDS = st.from_regex(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,7}", fullmatch=True) | st.sampled_from(
    ["id", "name", "x", "0", "1", "NA", "d1o7d.1", "g1o7d.1", "sp|P12345|X", "a.1.1.1"]
)
ANY_IDS = ORDINARY_IDS | st.text('a1 ,;"#>|/é\t', min_size=1, max_size=4)


@st.composite
def build_library(draw, id_strategy):
    ids = draw(st.lists(id_strategy, min_size=1, max_size=6, unique=True))
    scheme = draw(st.sampled_from(sorted(LABELS)))
    subset = st.none() | st.lists(st.sampled_from(ids), min_size=1)

    def build_column(values):
        return st.lists(values, min_size=len(ids), max_size=len(ids))

    return Library(
        "saved",
        ids,
        draw(build_column(st.sampled_from([*LABELS[scheme], ""]))),
        scheme=scheme,
        missing_label="",
        sequences=draw(st.none() | build_column(st.text("ACDX", min_size=1, max_size=4))),
        extras=draw(st.dictionaries(st.just("3 di"), build_column(st.text("dv-", min_size=1, max_size=4)))),
        queries=draw(subset),
        targets=draw(subset),
    )


def save_and_load(library, file_name):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, file_name)
        for file, text in format_library_files(library, path).items():
            file.write_text(text)
        return Library.load(path)


def get_contents(library):
    roles = [domain.id for domain in library.queries], [domain.id for domain in library.targets]
    return library.scheme.name, library.ids, library.labels, library.sequences, roles


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(build_library(ORDINARY_IDS))
def test_every_library_survives_saving_as_a_spec(library):
    note(get_contents(library))
    loaded = save_and_load(library, "saved.toml")
    assert (get_contents(loaded), loaded.extras) == (get_contents(library), library.extras)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(build_library(ANY_IDS), st.sampled_from(["saved.toml", "saved.txt"]))
def test_saving_is_exact_or_refused(library, file_name):
    try:
        format_library_files(library, Path(file_name))
    except FoldbenchError:
        return
    assert get_contents(save_and_load(library, file_name)) == get_contents(library)


@pytest.mark.parametrize("sequences", [None, ["AC", "DE"]])
@pytest.mark.parametrize("scheme", LABELS)
def test_a_single_file_keeps_the_scheme(scheme, sequences):
    library = Library("saved", ["insulin", "p1"], LABELS[scheme][:2], scheme=scheme, sequences=sequences)
    assert get_contents(save_and_load(library, "saved.txt")) == get_contents(library)
