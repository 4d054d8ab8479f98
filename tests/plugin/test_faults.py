import os
import platform
import re
import signal
import subprocess
import sys

import pytest

from support import make_method_source, wait_until

PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]
WAITS = """
import pathlib, time
pathlib.Path("waiting").touch()
while not os.path.exists("go"): time.sleep(0.01)
return graded()
"""
# Kills the process before the n-th file operation on a baseline.
KILLER = """
import os, signal, sys
left = int(os.environ.get("KILL_AT", -1))

def audit(event, args):
    global left
    if event in ("open", "os.rename", "os.remove") and "foldbench-partial" in str(args[0]):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(audit)
"""


def start_pytest(*args, **options):
    return subprocess.Popen([*PYTEST, *args], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def test_kill_during_update_leaves_each_baseline_intact(project):
    project.write_module(make_method_source("one"), make_method_source("two"))
    project.set_failed_count(9)
    project.run_update()
    new = project.read_baselines()
    project.set_failed_count(0)
    project.run_update()
    old = project.read_baselines()
    project.pytester.makepyfile(killer=KILLER)
    renewed = []
    for step in range(1, 6):
        with start_pytest(
            "--foldbench-update", "-p", "killer", env={**os.environ, "FAILED_COUNT": "9", "KILL_AT": str(step)}
        ) as run:
            run.communicate()
        assert run.returncode == -signal.SIGKILL
        after = project.read_baselines()
        assert all(after[name] in (old[name], new[name]) for name in old)
        renewed.append(sum(after[name] == new[name] for name in old))
        # No lock or partial file is left in the way.
        assert project.run_update().ret == 0
        assert project.read_baselines() == old
    assert renewed == [0, 0, 0, 1, 2]


def test_full_disk_keeps_the_old_baselines(project):
    project.write_module(make_method_source())
    project.run_update()
    before = project.read_baselines()
    project.set_failed_count(9)
    # The kernel refuses writes past this size as it does on a full disk.
    project.pytester.makeconftest("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))")
    with start_pytest("--foldbench-update") as run:
        assert "can't write" in run.communicate()[0]
    assert run.returncode == 1
    assert project.read_baselines() == before


def test_read_only_directory_fails_the_update(project):
    project.write_module(make_method_source())
    project.baseline_directory.mkdir(0o555)
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    run = project.pytester.run(*as_user, *PYTEST, "--foldbench-update")
    assert run.ret == 1
    run.stdout.fnmatch_lines(["foldbench: can't write *m.json: Permission denied*"])


def test_unwritable_report_fails_the_run(project):
    project.write_module(make_method_source(body="os.mkdir('out.md'); return graded()"))
    run = project.run_update("--foldbench-report=out.md")
    assert run.ret == 1
    assert "can't write" in run.text


def test_concurrent_update_is_a_usage_error(project):
    project.write_module(make_method_source(body=WAITS))
    with start_pytest("--foldbench-update") as first:
        wait_until((project.path / "waiting").exists)
        second = project.run_update()
        (project.path / "go").touch()
        first.communicate()
    assert first.returncode == 0
    assert second.ret == 4
    assert "another update" in second.text


def test_ctrl_c_writes_no_baseline(either):
    either.write_module(make_method_source("done"), make_method_source("slow", body=WAITS))
    with start_pytest(
        "--foldbench-update",
        *either.extra_args,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(2, signal.SIG_DFL),
    ) as run:
        wait_until((either.path / "waiting").exists)
        os.killpg(run.pid, signal.SIGINT)
        assert "the run was cut short" in run.communicate()[0]
    assert run.returncode == 2
    assert either.read_baselines() == {}


@pytest.mark.parametrize(
    "body", ["os._exit(1)", "return foldbench.pairwise(lambda q, t: os._exit(0))", "yield graded(); os._exit(1)"]
)
def test_crashed_xdist_worker_fails_only_its_method(project, body):
    project.write_module(make_method_source(body=body), make_method_source("other"))
    run = project.run_update("-n", "1", "--foldbench-report=out.md")
    assert run.ret == 1
    assert list(project.read_baselines()) == ["scope82/fold/other.json"]
    assert "its test process crashed" in run.text
    assert "Failed" in (project.path / "out.md").read_text().splitlines()[0]


@pytest.mark.parametrize("function", ["ctypes.PyDLL(None).exit", "os._exit"])
def test_method_that_exits_with_0_aborts(project, function):
    if "ctypes" in function and platform.libc_ver()[0] != "glibc":
        pytest.skip("needs glibc")
    project.write_module(
        "import ctypes", make_method_source(body=f"return foldbench.pairwise(lambda q, t: {function}(0))")
    )
    run = project.pytester.runpytest_subprocess("--foldbench")
    assert run.ret == -signal.SIGABRT
    assert "test_methods.py" in run.stderr.str()


def test_forked_children_may_exit(project):
    project.write_module("""
        import ctypes

        def get_child_status(exit):
            if not (child := os.fork()):
                exit(0)
            return os.waitpid(child, 0)[1]

        def test_ordinary():
            assert get_child_status(ctypes.PyDLL(None).exit) == 0
            assert get_child_status(os._exit) == 0
    """, make_method_source(body="test_ordinary(); return graded()"))  # fmt: skip
    project.pytester.runpytest_subprocess("--foldbench-update").assert_outcomes(passed=2)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 2), (signal.SIGKILL, -signal.SIGKILL)])
def test_terminated_run_leaves_no_child_process(project, number, status):
    project.write_module("""
        import subprocess

        def waits(query, target):
            program = subprocess.Popen(["sleep", "100"])
            os.mkdir(f"pids-{os.getpid()},{program.pid}")
            program.wait()
    """, make_method_source(body="return foldbench.pairwise(waits)"))  # fmt: skip
    with start_pytest("--foldbench", "--foldbench-workers=2") as run:
        wait_until(lambda: len(list(project.path.glob("pids-*"))) == 2)
        run.send_signal(number)
        assert run.wait(60) == status
    pids = ",".join(directory.name.removeprefix("pids-") for directory in project.path.glob("pids-*"))
    wait_until(lambda: not re.search("(?m)^[^Z]", subprocess.getoutput(f"ps -o stat= -p {pids}")), 5)
