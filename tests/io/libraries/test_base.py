"""A TOML spec that starts from a named library."""

import pytest

from pytest_foldbench import FoldbenchError, Library

BASE = Library.load("scope82")
FIRST, SECOND = BASE.ids[:2]


@pytest.fixture
def load(tmp_path):
    def load(lines="", text="", base="scope82"):
        (tmp_path / "part.txt").write_text(text)
        (tmp_path / "mine.toml").write_text(f'base = "{base}"\n{lines}')
        return Library.load(tmp_path / "mine.toml")

    return load


def test_a_base_supplies_every_part(load):
    library = load()
    assert library.name == "mine"
    assert library.digest == BASE.digest
    assert library.extras == BASE.extras
    assert library.fold_names == BASE.fold_names


def test_queries_override_the_base(load):
    library = load('queries = "part.txt"', f"{SECOND}\n")
    assert [domain.id for domain in library.queries] == [SECOND]
    assert len(library.targets) == 82


@pytest.mark.parametrize(
    ("name", "names"), [("3di", ["secondary_structure", "3di"]), ("secondary_structure", ["secondary_structure"])]
)
def test_an_extra_is_added_or_replaced(load, name, names):
    library = load(f'[extras]\n{name} = "part.txt"', "".join(f">{id}\n{id}\n" for id in sorted(BASE.ids)))
    assert list(library.extras) == names
    assert library.extras[name] == list(BASE.ids)


def test_sequences_choose_the_domains(load):
    library = load('sequences = "part.txt"', f">{SECOND}\nAC\n>{FIRST}\nDE\n")
    assert library.sequences == ("AC", "DE")
    assert library.labels == BASE.labels[1::-1]
    assert library.extras["secondary_structure"] == BASE.extras["secondary_structure"][1::-1]


def test_labels_override_the_base(load):
    library = load('labels = "part.txt"\nunlabelled = "skip"', f"{SECOND}\tz.9.9.9\nstray\ta.1.1.1\n")
    assert library.labels == ("z.9.9.9",)
    assert library.sequences == BASE.sequences[1:2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base": "scope83"}, r"mine\.toml: unknown base 'scope83'.*scope82"),
        ({"lines": 'sequences = "part.txt"', "text": ">stray\nAC\n"}, "'stray', not in scope82"),
        ({"lines": 'labels = "part.txt"', "text": f"{FIRST}\ta.1.1.1\n"}, "has no label for"),
    ],
)
def test_bad_input(load, arguments, message):
    with pytest.raises(FoldbenchError, match=message):
        load(**arguments)
