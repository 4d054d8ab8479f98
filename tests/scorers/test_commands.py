"""`command` and `programs`, with real programs."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from pytest_foldbench import FoldbenchError, Library, command, evaluate, hits, pairwise
from pytest_foldbench.evaluation.evaluator import Evaluator
from pytest_foldbench.evaluation.executors import Executor
from pytest_foldbench.registry import get_active_registry
from pytest_foldbench.scorers import programs

from support import (
    EXPECTED_METRICS,
    HITS,
    LABELS,
    format_table_text,
    get_headline_metrics,
    get_shared_path,
    make_tiny_library,
    require_program,
    wait_until,
)

LIBRARY = make_tiny_library(sequences=["acd"] * 6)
# Reports the pairs whose sequences are equal.
SEARCH = """
import sys
read = lambda path: [record.split() for record in open(path).read().split(">")[1:]]
for query, one in read(sys.argv[1]):
    for target, other in read(sys.argv[2]):
        print(query, target, int(one == other), sep="\\t")
"""


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """The directory for temporary files, which must be empty again afterwards."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    yield
    assert list((tmp_path / "scratch").iterdir()) == []


def is_running(pid_file):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.read_text().strip()], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.usefixtures("temporary_directory")
def test_steps_share_a_directory_and_take_env_and_cwd(tmp_path):
    (tmp_path / "ready.tsv").write_text(format_table_text(HITS))
    steps = ["sh", "-c", 'cp "$NAME" {tmp}/x'], ["awk", '{print > "{output}"}', "{tmp}/x"]
    assert (
        get_headline_metrics(evaluate(command(*steps, env={"NAME": "ready.tsv"}, cwd=tmp_path), LIBRARY).metrics)
        == EXPECTED_METRICS
    )


def test_shell_variables_are_not_placeholders(tmp_path):
    (tmp_path / "ready.tsv").write_text(format_table_text(HITS))
    step = ["sh", "-c", "query=ready; output=tsv; cat ${query}.${output}"]
    assert get_headline_metrics(evaluate(command(step, cwd=tmp_path), LIBRARY).metrics) == EXPECTED_METRICS


def test_unsafe_ids_are_replaced_and_mapped_back():
    ids = ["sp|P1|X", "s0", "d1o7d.1", "e7qsdA1", "e7qsda1", "a b;$(x)"]
    library = Library("x", ids, LABELS.values(), sequences=[id[0] for id in LABELS])
    result = evaluate(command([sys.executable, "-c", SEARCH, "{queries}", "{targets}"]), library)
    assert result.metrics["adjusted_rank"] == 1
    assert result.queries[3].top_hit == "e7qsda1"


def test_programs_see_no_label_and_no_file_order(tmp_path):
    for id, label in LABELS.items():
        (tmp_path / f"{id}.{label}.pdb.gz").write_text(id)
    extras = {"3di": [f"dv{id}" for id in LABELS], "pdb": sorted(tmp_path.iterdir())}
    (tmp_path / "ready").write_text(format_table_text(HITS))
    recorder = (
        "import json, os, sys; *files, directory, out = sys.argv[1:];"
        "links = {n: open(os.path.join(directory, n)).read() for n in os.listdir(directory)};"
        "json.dump([[open(f).read().split() for f in files], links], open(out, 'w'))"
    )
    step = [
        sys.executable,
        "-c",
        recorder,
        "{queries}",
        "{targets}",
        "{targets.3di}",
        "{targets.pdb}",
        tmp_path / "seen",
    ]
    evaluate(command(step, ["cat", tmp_path / "ready"]), make_tiny_library(sequences=["acd"] * 6, extras=extras))
    (queries, targets, strings), links = json.loads((tmp_path / "seen").read_text())
    ids = [header[1:] for header in targets[::2]]
    assert sorted(ids) == list(LABELS) != ids
    assert targets[1::2] == ["ACD"] * 6
    assert strings[1::2] == [f"dv{id}" for id in ids]
    assert queries[::2] == [f">{id}" for id in ids if id != "c1"]
    assert links == {f"{id}.pdb.gz": id for id in LABELS}


@pytest.mark.usefixtures("temporary_directory")
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (["sh", "-c", "seq 100 >&2; exit 3"], r"(?s)status 3.*stderr:\s+86.*100$"),
        (["sh", "-c", "kill -SEGV $$"], "signal 11"),
        (["no-such-program"], "can't run 'no-such-program'"),
        (["true", "{output}"], "wrote nothing"),
        (["true"], "the output of true holds no hit"),
        (["true", "{targets.3di}"], "unknown extra"),
        ("blastp -query {queries}", "list of arguments"),
    ],
)
def test_failing_step_raises(step, message):
    with pytest.raises(FoldbenchError, match=message):
        evaluate(command(step), LIBRARY)


@pytest.mark.usefixtures("temporary_directory")
def test_timeout_kills_descendants(tmp_path):
    step = ["sh", "-c", f"mktemp; echo stuck >&2; sleep 100 & echo $! > {tmp_path}/pid; wait"]
    with pytest.raises(FoldbenchError, match=r"(?s)timed out after 1 s.*stuck"):
        evaluate(command(step, timeout=1), LIBRARY)
    wait_until(lambda: not is_running(tmp_path / "pid"), 5)


@pytest.mark.usefixtures("temporary_directory")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_kills_descendants(tmp_path, number):
    step = [
        "sh",
        "-c",
        f"echo half$((1+1)) >&2; sleep 100 & echo $! > {tmp_path}/p; mv {tmp_path}/p {tmp_path}/pid; wait",
    ]
    code = (
        "import signal, pytest_foldbench as f; signal.signal(2, signal.default_int_handler);"
        f"f.evaluate(f.command({step!r}), 'scope82')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE, text=True) as run:
        wait_until((tmp_path / "pid").exists)
        os.kill(run.pid, number)
        assert "half2" in run.communicate()[1]
    assert run.returncode != 0
    wait_until(lambda: not is_running(tmp_path / "pid"), 5)


def test_interrupt_while_a_program_starts_still_kills_it(monkeypatch):
    processes, start_process = [], subprocess.Popen

    def start_and_interrupt(arguments, **options):
        processes.append(start_process(arguments, **options))
        if arguments[0] == "sleep":
            signal.raise_signal(signal.SIGTERM)
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt, match="`sleep 5` was interrupted"):
        evaluate(command(["sleep", 5]), LIBRARY)
    assert processes[-1].returncode == -signal.SIGKILL


@pytest.mark.usefixtures("temporary_directory")
def test_after_kill_9_no_program_or_file_is_left(tmp_path):
    step = ["sh", "-c", f"sleep 0.1; sleep 100 & echo $! > {tmp_path}/p; mv {tmp_path}/p {tmp_path}/pid; wait"]
    code = f"import pytest_foldbench as f; f.evaluate(f.command({step!r}), 'scope82')"
    with subprocess.Popen([sys.executable, "-c", code]) as run:
        wait_until((tmp_path / "pid").exists)
        run.kill()
    wait_until(lambda: not is_running(tmp_path / "pid"), 5)
    wait_until(lambda: not list((tmp_path / "scratch").iterdir()), 5)


@pytest.mark.usefixtures("temporary_directory")
def test_a_full_disk_under_the_programs_input():
    with simulate_full_disk(), pytest.raises(FoldbenchError, match=r"can't write the program's input in .*TMPDIR"):
        evaluate(command(["cat", "{targets}"]), make_tiny_library(sequences=["A" * 1000] * 6))


def test_a_full_disk_under_the_workers_task():
    with (
        simulate_full_disk(),
        pytest.raises(FoldbenchError, match=r"can't write the workers' copy of the method in .*TMPDIR"),
    ):
        evaluate(pairwise(lambda query, target: 1), "scope82", workers=2)


@contextmanager
def simulate_full_disk():
    """The kernel rejects writes past this size as it does on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


PROGRAMS = {name: name for name in ("blastp", "psiblast", "mmseqs", "diamond", "phmmer", "jackhmmer")}
PROGRAMS["ssearch"] = "ssearch36"
# By default MMseqs2 spends seconds on its table of words, however small the library is.
FAST_ARGUMENTS = {"mmseqs": ("-k", 5, "-s", 6, "--alph-size", "aa:13,nucl:5")}


@pytest.mark.integration
@pytest.mark.usefixtures("temporary_directory")
@pytest.mark.parametrize("name", PROGRAMS)
def test_real_programs_report_every_pair(name):
    """Each of 600 copies of a sequence is found, which is above every default limit on hits."""
    require_program(PROGRAMS[name])
    one, other = sorted(Library.load("scope82").sequences, key=len)[10:12]
    ids = [f"sp|P{n}|X" for n in range(602)]
    library = Library("copies", ids, ["x"] * 600 + ["y"] * 2, sequences=[one] * 600 + [other] * 2, queries=ids[599:])
    result = evaluate(getattr(programs, name)(*FAST_ARGUMENTS.get(name, ())), library)
    assert [(query.relatives, query.sensitivity) for query in result.queries] == [(599, 1), (1, 1), (1, 1)]
    assert Path(PROGRAMS[name]).name in result.facts["program"]
    assert any(map(str.isdigit, result.facts["program"].removeprefix(PROGRAMS[name])))


@pytest.mark.integration
def test_arguments_replace_the_defaults_of_their_name():
    require_program("blastp")
    strict = evaluate(programs.blastp("-evalue", 1e-3), "scope82")
    assert strict.facts["rows_read"] < evaluate(programs.blastp(), "scope82").facts["rows_read"] / 10


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("blastp", ["-outfmt", "6 sseqid qseqid pident length qstart qend sstart send qlen slen bitscore qcovs"]),
        ("mmseqs", ["--format-output", "target,query,bits,qlen"]),
        ("diamond", ["--outfmt", "6", "sseqid", "qseqid", "bitscore", "qlen"]),
    ],
)
def test_columns_that_a_program_is_asked_for_are_known_by_name(name, columns):
    require_program(name)
    run = partial(getattr(programs, name), *FAST_ARGUMENTS.get(name, ()))
    # The standard table has further metrics, of its E-values.
    assert evaluate(run(*columns), "scope82").metrics.items() <= evaluate(run(), "scope82").metrics.items()


@pytest.mark.integration
def test_ssearch_thread_count_keeps_the_default_evalue():
    require_program("ssearch36")
    assert evaluate(programs.ssearch("-T", 1), "scope82").facts["rows_read"] == 27 * 82


@pytest.mark.integration
def test_phmmers_score_threshold_replaces_the_evalue():
    require_program("phmmer")
    assert evaluate(programs.phmmer("-T", 10), "scope82").facts["rows_read"] < 27 * 82 / 10


@pytest.mark.integration
def test_ssearch_with_gap_costs_outside_its_table():
    require_program("ssearch36")
    with pytest.raises(FoldbenchError, match="gap costs that are not in its table"):
        evaluate(programs.ssearch("-s", "BL62", "-f", -7, "-g", -1), "scope82")


@pytest.mark.integration
def test_indexer_is_taken_from_the_executables_directory(tmp_path):
    (tmp_path / "build").mkdir()
    for name in ("blastp", "makeblastdb"):
        (tmp_path / "build" / name).write_text(f'#!/bin/sh\necho {name} >> ran\nexec {require_program(name)} "$@"\n')
        (tmp_path / "build" / name).chmod(0o755)
    evaluate(programs.blastp(executable="build/blastp", cwd=tmp_path), "scope82")
    # The last is for the version.
    assert (tmp_path / "ran").read_text().split() == ["makeblastdb", "blastp", "blastp"]


@pytest.mark.integration
def test_indexer_falls_back_to_path(tmp_path):
    (tmp_path / "mine").symlink_to(require_program("blastp"))
    assert evaluate(programs.blastp(executable=tmp_path / "mine"), "scope82").metrics["queries"] == 27


@pytest.mark.integration
@pytest.mark.parametrize("name", programs.__all__)
def test_a_missing_executable_is_named(name, tmp_path):
    (tmp_path / "x.pdb").touch()
    library = make_tiny_library(sequences=["ACDEFGHIKLM"] * 6, extras={"structure": [tmp_path / "x.pdb"] * 6})
    if "blast" in name:
        require_program("makeblastdb")
    with pytest.raises(FoldbenchError, match="can't run 'nowhere/mine'"):
        evaluate(getattr(programs, name)(executable="nowhere/mine"), library)


@pytest.fixture
def families(tmp_path):
    """Three large superfamilies, in which later rounds find more; and the same as q.fa and t.fa."""
    scope1500 = Library.load("scope1500")
    groups = [label.rpartition(".")[0] for label in scope1500.labels]
    large = dict(Counter(groups).most_common(3))
    ids, labels, sequences = zip(
        *(
            row
            for *row, group in zip(scope1500.ids, scope1500.labels, scope1500.sequences, groups, strict=True)
            if group in large
        ),
        strict=True,
    )
    ids = [f"d{number}" for number in range(len(ids))]
    library = Library("families", ids, labels, sequences=sequences, queries=ids[:12])
    for name, positions in [("q.fa", library.query_positions), ("t.fa", library.target_positions)]:
        domains = library.get_domains(library.sort_by_id_hash(positions))
        (tmp_path / name).write_text("".join(f">{domain.id}\n{domain.sequence}\n" for domain in domains))
    return library


@pytest.mark.integration
def test_only_psiblasts_last_round_counts(families, tmp_path):
    require_program("psiblast")
    search = "psiblast -query q.fa -db db -outfmt 7 -evalue 1e9 -max_hsps 1 -num_iterations 3 -inclusion_ethresh 0.1"
    subprocess.run(["makeblastdb", "-in", "t.fa", "-dbtype", "prot", "-out", "db"], cwd=tmp_path, check=True)
    last, every = {}, []
    for line in subprocess.check_output(search.split(), cwd=tmp_path, text=True).splitlines():
        if line.startswith("# Query:"):
            rows = last[line.split()[2]] = []
        elif len(cells := line.split("\t")) == 12:
            rows.append((cells[0], cells[1], float(cells[11])))
            every.append(rows[-1])

    def compute_mean_ranks(scorer):
        return evaluate(scorer, families).columns["mean_rank"].tolist()

    expected = compute_mean_ranks(hits([row for rows in last.values() for row in rows], symmetric=False))
    assert compute_mean_ranks(hits(every, symmetric=False)) != expected
    assert compute_mean_ranks(programs.psiblast("-inclusion_ethresh", 0.1)) == expected


@pytest.mark.integration
def test_jackhmmer_starts_as_phmmer_and_reports_one_round(families):
    require_program("jackhmmer")
    first, last = (
        evaluate(programs.jackhmmer("-N", rounds, "--incE", 1, "--incdomE", 1), families) for rounds in (1, 2)
    )
    assert first.queries == evaluate(programs.phmmer(), families).queries
    assert last.queries != first.queries
    assert last.facts["rows_repeated"] == 0


@pytest.mark.skipif(not shutil.which("foldseek"), reason="needs foldseek on PATH, which Debian has no package of")
def test_foldseek_searches_the_structures(tmp_path):
    with tarfile.open(get_shared_path("data/ca925.structures.tar.gz")) as archive:
        texts = [archive.extractfile(member).read() for member in archive.getmembers()[:4] if member.isfile()][:3]
    files = [tmp_path / f"{id}.pdb" for id in LABELS]
    for file in files:
        file.write_bytes(texts["abc".index(file.name[0])])
    # Foldseek reports the chains of such a file as b1_A and b1_B.
    files[3].write_bytes(texts[1].partition(b"END")[0] + re.sub(rb"(?m)^(ATOM.{17})A", rb"\1B", texts[1]))
    assert evaluate(programs.foldseek(), make_tiny_library(extras={"structure": files})).metrics["top_hits"] == 5


def test_the_chains_that_foldseek_lists_count_as_their_domain(tmp_path):
    """The lines are as Foldseek writes them, so that this is tested where the program is missing too."""
    (program := tmp_path / "replay").write_text(
        '#!/bin/sh\nmkdir -p "$5/1"\n'
        'printf "0\\tx__A\\t0\\n1\\tx__B\\t0\\n2\\tx_A\\t1\\n3\\tx_B\\t1\\n" > "$5/1/target.lookup"\n'
        'printf "x__A z 5\\nx__B x_A 9\\nx__A x_B 1\\nx_B x__B 9\\nx_A z 5\\n" > "$4"\n'
    )
    program.chmod(0o755)
    library = Library("chains", ["x_", "x", "z"], "aab", extras={"structure": [program] * 3})
    scorer = programs.foldseek(executable=program, lower_is_better=False, version=None)
    assert evaluate(scorer, library).metrics["top_hits"] == 2


@pytest.mark.integration
def test_mmseqs_does_not_shorten_ids_into_each_other():
    require_program("mmseqs")
    small = Library.load("scope82")
    ids = [f"{'uc' * (n % 2)}{n // 2}" for n in range(82)]
    renamed = Library("renamed", ids, small.labels, sequences=small.sequences)
    scorer = programs.mmseqs(*FAST_ARGUMENTS["mmseqs"])
    assert evaluate(scorer, renamed).metrics == evaluate(scorer, small).metrics


@pytest.mark.parametrize(
    ("options", "message"),
    [({"evalue": 10}, "unknown keyword 'evalue'"), ({"timeout": "5"}, "seconds"), ({"symmetric": "no"}, "True or")],
)
def test_invalid_keyword_raises(options, message):
    with pytest.raises(FoldbenchError, match=message):
        programs.blastp(**options)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("blastp", ["-num_alignments", 50]),
        ("blastp", ["-num_descriptions", 50]),
        ("psiblast", ["-num_alignments", 50, "-num_iterations", 1]),
        ("phmmer", ["-E10", "--F1", 0.1]),
        ("diamond", ["-k25", "-e10", "-p1", "--fast"]),
    ],
)
def test_arguments_replace_conflicting_defaults(name, args):
    require_program(name)
    assert evaluate(getattr(programs, name)(*args), "scope82").metrics["top_hits"] > 0


@pytest.mark.parametrize("alignment_type", [1, 3])
def test_foldseek_tm_scores_are_not_evalues_with_custom_columns(tmp_path, alignment_type):
    rows = format_table_text((query, target, score / 100, score / 100) for query, target, score in HITS)
    (program := tmp_path / "replay").write_text(f'#!/bin/sh\nprintf "{rows}" > "$4"\n')
    program.chmod(0o755)
    args = "--alignment-type", alignment_type, "--format-output", "query,target,evalue,alntmscore"
    scorer = programs.foldseek(*args, executable=program, score="alntmscore", version=None)
    metrics = evaluate(scorer, make_tiny_library(extras={"structure": [program] * 6})).metrics
    assert get_headline_metrics(metrics) == EXPECTED_METRICS
    assert "wrong_e1" not in metrics


def test_facts_record_the_arguments_and_threads_can_be_set(tmp_path):
    (tmp_path / "7.tsv").write_text(format_table_text(HITS))
    registry = get_active_registry()
    evaluator = Evaluator(LIBRARY, [registry.get_protocol("fold")], registry)
    [result] = evaluator.evaluate(command(["cat", "{threads}.tsv"], cwd=tmp_path), Executor(threads=7), 3.0)
    assert result.facts["arguments"] == [["cat", "{threads}.tsv"]]


@pytest.mark.parametrize("files", [("{targets}", "{queries}"), ("{queries}", "{queries}")])
def test_queries_as_the_database_are_an_error(files):
    """`{queries}` lacks the 55 domains of scope82 that have no relative, which can only be wrong targets."""
    with pytest.raises(FoldbenchError, match=r"no hit on the 55 targets that are not in \{queries\}"):
        evaluate(command([sys.executable, "-c", SEARCH, *files], lower_is_better=False), "scope82")


def test_database_of_the_programs_own_is_accepted(tmp_path):
    library = Library.load("scope82")
    records = zip(library.ids, library.sequences, strict=True)
    (database := tmp_path / "own.fa").write_text("".join(f">{id}\n{sequence}\n" for id, sequence in records))
    scorer = command([sys.executable, "-c", SEARCH, "{queries}", database], lower_is_better=False)
    assert evaluate(scorer, library).facts["rows_read"] == 27 * 82
