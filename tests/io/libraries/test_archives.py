"""An extra as a tar archive."""

import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from pytest_foldbench import FoldbenchError, Library
from pytest_foldbench.core import input_limits

from support import LABELS, format_table_text

FILES = {f"pdb/{id[0]}/{id}.pdb": id for id in LABELS}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDBENCH_CACHE", "cache")
    Path("tiny.tsv").write_text(format_table_text(LABELS.items()))


def write_archive(files=FILES, name="x.tar.gz", **last_member):
    with tarfile.open(name, {"tar": "w", "tgz": "w:gz"}.get(suffix := name.rpartition(".")[2], f"w:{suffix}")) as tar:
        for path, text in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        if last_member:
            tar.addfile(build_member(**last_member))
    Path("spec.toml").write_text(f'labels = "tiny.tsv"\n[extras]\nstructure = "{name}"')


def build_member(path, type=tarfile.REGTYPE):
    member = tarfile.TarInfo(path)
    member.type, member.linkname = type, "pdb/a/a1.pdb"
    return member


def read_structures(spec="spec.toml"):
    return [domain.extras["structure"].read_text() for domain in Library.load(spec)]


def get_first_file():
    return Library.load("spec.toml").extras["structure"][0]


@pytest.mark.parametrize("name", ["x.tar", "x.tar.gz", "x.tgz", "x.tar.xz", "x.tar.bz2"])
def test_each_domain_gets_its_file(name):
    write_archive({**FILES, "./README": "", "pdb/a/._a1.pdb": "from macOS"}, name)
    assert read_structures() == list(LABELS)


def test_an_archive_is_extracted_again_only_after_a_change():
    write_archive(name="x.tar")
    os.utime(get_first_file(), (1, 1))
    assert get_first_file().stat().st_mtime == 1
    before = os.stat("x.tar")
    write_archive({path: text.upper() for path, text in FILES.items()}, "x.tar")
    os.utime("x.tar", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_structures() == [id.upper() for id in LABELS]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("")], ids=["removed", "emptied"])
def test_a_damaged_copy_is_unpacked_again(damage):
    write_archive()
    damage(get_first_file())
    assert read_structures() == list(LABELS)


def test_after_a_kill_parallel_runs_unpack_once():
    write_archive()
    code = """
import os, sys, tarfile, time, pytest_foldbench as foldbench
def extract(tar, member, *args, real=tarfile.TarFile.extract, **options):
    real(tar, member, *args, **options)
    print(member.name, flush=True)
    os.kill(os.getpid(), 9) if sys.argv[1:] else time.sleep(0.1)
tarfile.TarFile.extract = extract
foldbench.Library.load("spec.toml")
"""
    assert subprocess.run([sys.executable, "-c", code, "kill"], capture_output=True).returncode == -signal.SIGKILL
    runs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert "".join(run.communicate()[0] for run in runs).split() == list(FILES)
    assert [run.returncode for run in runs] == [0, 0]


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ({"path": "link", "type": tarfile.SYMTYPE}, "'link', a link"),
        ({"path": "link", "type": tarfile.LNKTYPE}, "'link', a link"),
        ({"path": "pipe", "type": tarfile.FIFOTYPE}, "special file"),
        ({"path": "pdb/../../../stray"}, "outside its directory"),
    ],
)
def test_links_and_escaping_paths_are_rejected_and_cleaned_up(tmp_path, member, message):
    write_archive(**member)
    with pytest.raises(FoldbenchError, match=message):
        read_structures()
    assert [*tmp_path.rglob("stray"), *tmp_path.rglob("*.pdb")] == []


def test_an_absolute_path_is_extracted_inside_the_cache(tmp_path):
    write_archive(path=f"{tmp_path}/stray")
    read_structures()
    assert [path.relative_to(tmp_path).parts[0] for path in tmp_path.rglob("stray")] == ["cache"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (dict(list(FILES.items())[1:]), r"x.tar.gz has no 'structure' for 'a1'"),
        ({**FILES, "old/a1.pdb": ""}, "two files for one domain, pdb/a/a1.pdb and old/a1.pdb"),
    ],
)
def test_every_domain_has_one_file(files, message):
    write_archive(files)
    with pytest.raises(FoldbenchError, match=message):
        read_structures()


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[:-4], lambda b: b[:100], lambda b: b[:-8] + bytes(4) + b[-4:], lambda b: gzip.compress(b"ATOM")],
    ids=["end", "half", "checksum", "no tar"],
)
def test_a_damaged_archive_is_refused(damage):
    write_archive()
    Path("x.tar.gz").write_bytes(damage(Path("x.tar.gz").read_bytes()))
    with pytest.raises(FoldbenchError, match=r"can't unpack x\.tar\.gz.*complete"):
        read_structures()


@pytest.mark.parametrize(("limit", "value"), [("ARCHIVE_BYTES", 1 << 20), ("DOMAINS", 6)])
def test_an_archive_past_a_limit_is_refused(monkeypatch, limit, value):
    write_archive({**FILES, "large": "x" * (1 << 20)})
    monkeypatch.setattr(input_limits, limit, value)
    with pytest.raises(FoldbenchError, match=r"x\.tar\.gz is over the limit"):
        read_structures()


def test_a_cache_path_that_is_a_file_is_an_error():
    write_archive()
    Path("cache").touch()
    with pytest.raises(FoldbenchError, match="FOLDBENCH_CACHE"):
        read_structures()


def test_a_subset_does_not_match_the_file_of_a_longer_id():
    Path("tiny.tsv").write_text("x\ta.1.1.1\nx.1\tb.1.1.1\n")
    write_archive({"x.pdb": "x", "x.1.pdb": "x.1"})
    assert read_structures(Library.load("spec.toml").without(Library("other", ["y"], ["b.1.1.1"]))) == ["x"]


def test_unpickled_domains_extract_once_into_the_local_cache(monkeypatch):
    write_archive()
    first, second = map(pickle.dumps, Library.load("spec.toml").domains[:2])
    monkeypatch.setenv("FOLDBENCH_CACHE", "elsewhere")
    assert "elsewhere" in pickle.loads(first).extras["structure"].parts
    Path("x.tar.gz").unlink()
    assert pickle.loads(second).extras["structure"].read_text() == "a2"


def test_a_sample_names_the_archive_and_not_the_cache(cli):
    write_archive()
    cli("library", "sample", "spec.toml", "--size=4", "-o", "out/s.toml")
    assert 'structure = "../x.tar.gz"' in Path("out/s.toml").read_text()
    assert read_structures("out/s.toml") == list(Library.load("out/s.toml").ids)


def test_export_copies_the_files_without_their_directories_or_labels(cli):
    write_archive({f"{label}/{id}.{label}.pdb": id for id, label in LABELS.items()})
    export = "library", "export", "spec.toml", "--extra=structure"
    assert "--output" in cli(*export).err
    assert cli(*export, "-o", "out").status == 0
    assert {file.name: file.read_text() for file in Path("out").iterdir()} == {f"{id}.pdb": id for id in LABELS}
    assert "exists already" in cli(*export, "-o", "out").err
