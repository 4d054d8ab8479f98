"""Downloads, from a server on this machine that stands in for the publishers."""

import gzip
import io
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

import pytest_foldbench as foldbench
from pytest_foldbench import FoldbenchError, Library, load_references

from support import get_shared_path

ASTRAL = "astral-scopedom-seqres-gd-sel-gs-bib-40-2.08.fa"
# Sorted by label, as ASTRAL's files are: 100 folds of 20 domains in each class.
SCOPE = "".join(
    f">d{n} {'abcdefg'[n // 2000]}.{n % 2000 // 20 + 1}.1.1 (A:) name\nacdef\n" for n in range(14_000)
).encode()
CATH_FASTA, CATH_LIST = "cath-dataset-nonredundant-S20-v4_3_0.fa", "cath-domain-list-v4_3_0.txt"
CATH_STRUCTURES = "cath-dataset-nonredundant-S20-v4_3_0.pdb.tgz"
CATH = {
    CATH_FASTA: "".join(f">cath|4_3_0|{n:04x}A00/2-94\nACD\n" for n in range(0, 28_000, 2)).encode(),
    CATH_LIST: "".join(["# CATH\n", *(f"{n:04x}A00  1 10 {n} 10 1 1 1 1 1 59 1.0\n" for n in range(28_000))]).encode(),
}


def truncate_content(content, fraction=0.8):
    """Truncate at the end of a record, or else of a line."""
    end = int(len(content) * fraction)
    return content[: content.rindex(b"\n>" if b">" in content else b"\n", 0, end) + 1]


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Serve `files`, after the responses in `first`. A response is a body or an HTTP status."""
    state = SimpleNamespace(files={}, first=[], requests=[], cache=tmp_path / "cache", stated_size=len)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            response = state.first.pop(0) if state.first else state.files.get(self.path[1:], 404)
            status, body = (response, b"") if isinstance(response, int) else (200, response)
            self.send_response(status)
            if state.stated_size:
                self.send_header("Content-Length", str(state.stated_size(body)))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as state.server:
        threading.Thread(target=state.server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("FOLDBENCH_MIRROR", f"http://127.0.0.1:{state.server.server_port}")
        monkeypatch.setenv("FOLDBENCH_CACHE", str(state.cache))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
        yield state
        state.server.shutdown()


def list_cached_files(mirror):
    return [file.name for file in mirror.cache.iterdir() if file.suffix != ".lock" and file.name != "unpacked"]


def get_load_error(name="scope40-2.08"):
    with pytest.raises(FoldbenchError, match="can't download") as raised:
        Library.load(name)
    return str(raised.value)


def test_parallel_runs_download_once(mirror):
    mirror.files[ASTRAL] = SCOPE
    code = "import pytest_foldbench as f; l = f.Library.load('scope40-2.08'); print(l.name, len(l))"
    runs = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [run.communicate()[0] for run in runs] == ["scope40-2.08 14000\n"] * 2
    assert mirror.requests == [f"/{ASTRAL}"]


@pytest.mark.parametrize("stated_size", [None, len, lambda body: len(SCOPE)], ids=["no size", "its size", "full size"])
@pytest.mark.parametrize(
    "body", [b"", truncate_content(SCOPE), truncate_content(SCOPE, 0.99), SCOPE[:-3], SCOPE[:-6]], ids=len
)
def test_a_truncated_download_is_not_cached(mirror, body, stated_size):
    mirror.files[ASTRAL], mirror.stated_size = body, stated_size
    get_load_error()
    assert list_cached_files(mirror) == []


@pytest.mark.parametrize("release", ["2.06", "2.08"])
def test_a_real_file_is_cached_only_when_complete(mirror, release):
    name, complete = (
        ASTRAL.replace("2.08", release),
        gzip.decompress(get_shared_path("data/astral40-2.06.fa.gz").read_bytes()),
    )
    mirror.files[name] = truncate_content(complete)
    assert "cut short" in get_load_error(f"scope40-{release}")
    mirror.files[name] = complete
    assert len(Library.load(f"scope40-{release}")) == 13_760


def test_one_lost_record_is_detected_without_content_length(mirror):
    mirror.files[ASTRAL], mirror.first, mirror.stated_size = SCOPE, [truncate_content(SCOPE, 1)], None
    assert len(Library.load("scope40-2.08")) == 14_000


def test_a_truncated_cached_file_is_downloaded_again(mirror):
    mirror.cache.mkdir()
    (mirror.cache / ASTRAL).write_bytes(truncate_content(SCOPE))
    mirror.files[ASTRAL] = SCOPE
    assert len(Library.load("scope40-2.08")) == 14_000


def test_without_a_network_the_error_says_which_file_to_put_where(mirror):
    mirror.server.shutdown()
    mirror.server.server_close()
    assert get_load_error().endswith(f"(no connection). Fetch it elsewhere and save it as {mirror.cache / ASTRAL}")
    (mirror.cache / ASTRAL).write_bytes(truncate_content(SCOPE))
    assert "was dropped (it is cut short" in get_load_error()
    (mirror.cache / ASTRAL).write_bytes(SCOPE)
    assert len(Library.load("scope40-2.08")) == 14_000


def test_a_transient_failure_is_retried(mirror):
    mirror.files[ASTRAL], mirror.first = SCOPE, [503, truncate_content(SCOPE)]
    assert len(Library.load("scope40-2.08")) == 14_000


@pytest.mark.parametrize(("response", "attempts"), [(404, 1), (403, 1), (503, 3)])
def test_only_transient_statuses_are_retried(mirror, response, attempts):
    mirror.files[ASTRAL] = response
    assert f"HTTP status {response}" in get_load_error()
    assert len(mirror.requests) == attempts


@pytest.mark.parametrize(("response", "is_named"), [(403, True), (b"<html>Are you human?</html>", True), (404, False)])
def test_the_error_for_a_blocking_host_suggests_scop40(mirror, response, is_named):
    mirror.files[ASTRAL] = response
    assert ("The library scop40" in get_load_error()) == is_named


def test_a_tilde_in_the_cache_path_is_expanded(mirror, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("FOLDBENCH_CACHE", "~/x")
    mirror.files[ASTRAL] = SCOPE
    Library.load("scope40-2.08")
    assert (tmp_path / "home" / "x" / ASTRAL).exists()


def test_a_cache_path_that_is_a_file_is_an_error(mirror):
    mirror.cache.touch()
    with pytest.raises(FoldbenchError, match="FOLDBENCH_CACHE"):
        Library.load("scope40-2.08")


def test_cath_joins_two_files(mirror):
    mirror.files = CATH
    library = Library.load("cath-s20-4.3")
    assert len(library) == 14_000
    assert library.labels[library.positions["0008A00"]] == "1.10.8.10"


@pytest.mark.parametrize("name", CATH)
def test_a_truncated_cath_file_is_not_cached(mirror, name):
    mirror.files = {**CATH, name: truncate_content(CATH[name])}
    assert "cut short" in get_load_error("cath-s20-4.3")
    assert name not in list_cached_files(mirror)


@pytest.fixture
def scop40_files(mirror):
    names = {"scop_lookup.fix.tsv": "labels.tsv", "scop40.fa": "fa", "scop40.3di.fa": "3di.fa"}
    mirror.files = {name: get_shared_path(f"data/scope40-2.01.{ending}").read_bytes() for name, ending in names.items()}
    return mirror.files


def test_scop40_is_the_set_of_the_papers(scop40_files):
    library = Library.load("scop40")
    assert len(library) == 11_211
    unknown = [domain for domain in library if set(domain.sequence) == {"X"}]
    assert len(unknown) == 5
    assert [len(domain.sequence) for domain in unknown] == [len(domain.extras["3di"]) for domain in unknown]
    table = foldbench.hits(get_shared_path("data/scope40-2.01.blastp.m8.gz"), score="evalue")
    assert foldbench.evaluate(table, library).metrics["top_hits"] == 7868  # as Reseek's benchmark publishes


@pytest.fixture
def reference_files(scop40_files):
    for file in get_shared_path("data/reseek_bench3").glob("*/*.gz"):
        scop40_files[file.stem] = gzip.decompress(file.read_bytes())
    return scop40_files


# T under remote-fold and under lindahl-superfamily, SEPQ at 0.1, 1 and 10, and sum3, from a separate implementation.
PUBLISHED = {
    "dali": (3299, 7464, 0.074753, 0.170516, 0.431714, 0.836994),
    "tm-align": (3677, 7446, 0.115127, 0.237342, 0.418059, 1.004326),
    "foldseek": (2899, 7123, 0.105045, 0.226543, 0.413199, 0.963104),
    "reseek": (2831, 6970, 0.223407, 0.374758, 0.475117, 1.484068),
    "lol-align": (3194, 7534, 0.087447, 0.211089, 0.399830, 0.891357),
}


def test_the_references_of_scop40_give_the_published_figures(reference_files):
    library = Library.load("scop40")
    by_fold, by_superfamily, pooled = (
        load_references(library, protocol) for protocol in ("remote-fold", "lindahl-superfamily", "reseek")
    )
    for name, expected in PUBLISHED.items():
        top_hits = [results[name].metrics["top_hits"] for results in (by_fold, by_superfamily)]
        sepq = [pooled[name].metrics[metric] for metric in ("sepq_0.1", "sepq_1", "sepq_10", "sum3")]
        assert [*top_hits, *sepq] == pytest.approx(expected, abs=1e-6)
    assert [results["dali"].metrics["queries"] for results in (by_fold, by_superfamily, pooled)] == [5488, 8636, 10373]

    blast = foldbench.evaluate(
        foldbench.hits(get_shared_path("data/scope40-2.01.blastp.m8.gz")), library, "remote-fold"
    )
    assert (
        foldbench.compare({"dali": by_fold["dali"], "blast": blast}).difference("blast", "dali", "top_hits").now == 139
    )


def test_a_reference_with_a_wrong_checksum_is_refused(reference_files):
    reference_files["dali.scop40.topfold"] += b"x"
    with pytest.raises(FoldbenchError, match=r"dali\.scop40\.topfold.*checksum"):
        load_references("scop40", "remote-fold")


def test_a_wrong_checksum_is_refused_and_not_kept(mirror):
    mirror.files["scop_lookup.fix.tsv"] = b"d1dlwa_\ta.1.1.1\n"
    assert "checksum" in get_load_error("scop40")
    assert list_cached_files(mirror) == []


def build_archive(ids, directory):
    """Each domain's file holds its id, and has no ending."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for id in ids:
            member = tarfile.TarInfo(f"{directory}/{id}")
            member.size = len(id)
            tar.addfile(member, io.BytesIO(id.encode()))
    return packed.getvalue()


def test_an_extra_is_fetched_only_when_a_method_asks_for_it(mirror, scop40_files, cli, tmp_path):
    assert "extras: 3di, structure" in cli("library", "info", "scop40").out
    cli("library", "sample", "scop40", "--size=40", "-o", "sample.toml")
    (tmp_path / "mine.toml").write_text('base = "scop40"\nsequences = "sample.fa"')
    train, _ = Library.load("mine.toml").split()
    foldbench.evaluate(foldbench.pairwise(lambda query, target: len(target.id) + ("3di" in target.extras)), train)
    assert mirror.requests == ["/scop_lookup.fix.tsv", "/scop40.fa"]

    sample = Library.load("sample.toml")
    mirror.files["scop40pdb.tar.gz"] = build_archive(sample.ids, "pdb")

    def is_own_file(query, target):
        assert target.extras["structure"].read_text() == target.id
        return len(target.sequence)

    foldbench.evaluate(foldbench.pairwise(is_own_file), train, workers=2)
    assert [domain.extras["structure"].read_text() for domain in sample] == list(sample.ids)
    assert mirror.requests[2:] == ["/scop40pdb.tar.gz"]


@pytest.fixture
def cath_part(mirror):
    mirror.files = {**CATH, CATH_STRUCTURES: build_archive(["0000A00", "0002A00"], "dompdb")}
    complete = Library.load("cath-s20-4.3")
    return complete.without(Library("rest", complete.ids[2:], complete.labels[2:], scheme="cath"))


def test_a_truncated_archive_is_not_cached(mirror, cath_part):
    complete = mirror.files[CATH_STRUCTURES]
    mirror.files[CATH_STRUCTURES] = complete[:-5]
    with pytest.raises(FoldbenchError, match=r"can't download .*can't unpack"):
        cath_part.domains[0].extras["structure"]
    assert CATH_STRUCTURES not in list_cached_files(mirror)
    mirror.files[CATH_STRUCTURES] = complete
    assert cath_part.domains[1].extras["structure"].read_text() == "0002A00"


def test_an_archive_must_hold_every_domain(cath_part):
    with pytest.raises(FoldbenchError, match=r"no 'structure' for '0004A00'.* and 13,995 more"):
        Library.load("cath-s20-4.3").domains[0].extras["structure"]
