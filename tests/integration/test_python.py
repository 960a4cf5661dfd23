"""Python's calls in crashes, samples, waits and thread dumps, judged by py-spy and by Python."""

import json
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import runtimes
from awkward import ready, report
from harness import PROGRAMS, run, wait_for
from runtimes import calls, crash, installed, sampled, show
from subjects import build, finish, launch, triggered

CONFIG = runtimes.CONFIG
pytestmark = pytest.mark.usefixtures("own_cgroup")
SHOP = PROGRAMS / "shop.py"
every_version = pytest.mark.parametrize(
    "version", ["debian", "python3.9", "python3.13", "python3.14"])


def python(version="debian"):
    return installed(version, "python3")


def unqualified(frames):
    return [(name.rpartition(".")[2], line) for name, line in frames]


def python_stacks(snapshot):
    names = {"<module>", "check_out", "prices", "__init__", "add_up", "größe", "[python]"}
    for stack, count in sampled(snapshot).items():
        last_parts = (name.rpartition(".")[2] for name in stack)
        yield " ".join(name for name in last_parts if name in names), count


def assert_sampled_in_check_out(snapshot):
    right = r"<module> check_out( prices( __init__( add_up)?)?| größe( add_up)?)?"
    stacks = list(python_stacks(snapshot))
    total = sum(count for _, count in stacks)
    assert total >= 100
    assert sum(count for stack, count in stacks if re.fullmatch(right, stack)) >= 0.99 * total
    for caller in "__init__", "größe":
        assert sum(count for stack, count in stacks if f"{caller} add_up" in stack) > total / 5


def while_busy(daemon, *command):
    def cpu_ticks():
        return int(Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11])

    with ready(*command) as process:
        began, ticks = time.monotonic(), cpu_ticks()
        wait_for(lambda: cpu_ticks() > ticks + 70, "it to have computed")
        last = f"{int(800 * (time.monotonic() - began))}ms"
        return daemon.snapshot(f"pid={process.pid}", "--last", last)


@every_version
def test_samples_have_the_python_stack(daemon, version):
    assert_sampled_in_check_out(while_busy(daemon, python(version), SHOP, "busy"))


def test_names_outlast_a_ring_that_has_wrapped(start_daemon):
    daemon = start_daemon('[runtimes]\nbuffer_per_cpu = "32K"\n')
    snapshot = while_busy(daemon, "taskset", "-c", "0", python(), SHOP, "busy")
    (ring,) = [each for each in snapshot["coverage"]
               if each["source"] == "runtimes" and each["cpu"] == 0]
    stacks = [stack for stack, _ in python_stacks(snapshot) if stack]
    assert ring["wrapped"] and stacks and not any("[python]" in stack for stack in stacks)


def test_a_dead_process_goes_with_its_samples_though_its_stacks_remain(start_daemon, scratch):
    def stacks_of(pid):
        coverage = daemon.snapshot(f"pid={pid}")["coverage"]
        return sum(int(ring["records"]) for ring in coverage if ring["source"] == "runtimes")

    stormer = build(scratch, "storm", flags=["-static"])
    daemon = start_daemon('sampling = { buffer_per_cpu = "64K", cpus = "0" }\n'
                          + "".join(f"{part}.enabled = false\n"
                                    for part in ("scheduler", "waits", "history")))
    with ready("taskset", "-c", "0", python(), SHOP, "busy") as process:
        wait_for(lambda: stacks_of(process.pid), "its stacks")

    def is_forgotten():
        finish("taskset", "-c", "0", stormer, "storm", 3000)
        asked = daemon.ctl("snapshot", f"pid={process.pid}", check=False)
        return "no running or recorded process matches" in asked.stderr

    wait_for(is_forgotten, "it to be forgotten")


@every_version
def test_blocked_threads_are_as_py_spy_dumps_them(daemon, version):
    def system_calls():
        return [path.read_text() for path in Path(f"/proc/{process.pid}").glob("task/*/syscall")]

    def all_asleep():
        before = system_calls()
        time.sleep(0.1)
        return "running\n" not in before and before == system_calls()

    with ready(python(version), SHOP, "threads") as process:
        wait_for(all_asleep, "its threads to block")
        snapshot = daemon.snapshot(f"pid={process.pid}")
        dump = run(installed("py-spy", "py-spy"), "dump", "--json", "--pid", process.pid).stdout
    theirs = [[(frame["name"], frame["line"]) for frame in thread["frames"]]
              for thread in json.loads(dump)]
    ours = [unqualified(calls(group["activity"]["stack"], "python"))
            for group in report(snapshot, "--full")["thread_groups"] for _ in group["threads"]]
    assert len(ours) == 6 and sorted(ours) == sorted(theirs)


@every_version
def test_a_crash_has_the_calls_that_python_prints_among_the_native_ones(daemon, version):
    snapshot, errors = crash(daemon, python(version), "-X", "faulthandler", SHOP, "crash")
    theirs = [(name, int(line)) for line, name in re.findall(r'", line (\d+) in (.*)', errors)]
    stack = report(snapshot, "--full")["stack"]
    assert len(theirs) == 5 and unqualified(calls(stack, "python")) == theirs
    languages = "".join("p" if frame["language"] else "n" for frame in stack["frames"])
    # string_at is called through libffi, and the lambda from sorted.
    assert re.fullmatch("n+pn*pn*pn+pn*pn+", languages)
    text = show(snapshot)
    assert re.search(r"called from decode_blob at shop\.py:\d+$", text.splitlines()[0])
    assert "_PyEval" not in text.split("Stack at the fault")[1].split("\n\n")[0]


def test_a_fork_has_its_names(daemon):
    child = int(run(python(), SHOP, "forked").stdout)
    frames = calls(report(triggered(daemon, child))["stack"], "python", own=True)
    assert [name for name, _ in unqualified(frames)] == [
        "decode_blob", "<lambda>", "handle_request", "forked", "<module>"]


def test_a_program_in_a_container_of_its_own(daemon):
    """Its script is on a mount that ends with it."""
    hidden = daemon.folder / "hidden"
    hidden.mkdir()
    script = f"mount -t tmpfs none {hidden}; cp {SHOP} {hidden}; {python()} {hidden}/shop.py crash"
    known = {entry["id"] for entry in daemon.snapshots()}
    launch("unshare", "--mount", "--pid", "--fork", "sh", "-c", script + "; :",
           stderr=subprocess.DEVNULL).wait(120)
    (entry,) = wait_for(lambda: [each for each in daemon.snapshots("comm=python3")
                                 if each["id"] not in known], "its snapshot")
    assert "decode_blob at shop.py:" in show(daemon.json("info", entry["id"])).splitlines()[0]


@pytest.mark.parametrize("mode, count, marked", [
    ("damaged", 3, "the interpreter's state could not be read"), ("deep", 256, "not recorded")])
def test_a_stack_that_cannot_be_read_to_its_end_is_marked(daemon, mode, count, marked):
    stack = report(crash(daemon, python(), SHOP, mode)[0])["stack"]
    assert len(calls(stack, "python")) == count and marked in stack["incomplete"]
    assert stack["frames"][-1]["language"] == "python"


@pytest.mark.parametrize("version", ["debian", "python3.14"])
def test_a_wait_for_the_gil_names_its_holder(daemon, version):
    with ready(python(version), SHOP, "gil") as process:
        found = report(daemon.snapshot(f"pid={process.pid}"))
    waiter, holder = found["critical_path"]
    assert waiter["activity"]["object"] == "the GIL"
    assert "tick" in dict(calls(waiter["activity"]["stack"], "python"))
    assert "hog" in dict(calls(holder["activity"]["stack"], "python"))
    # It asked every 5 ms, while the holder slept once.
    assert waiter["waits"] > 10 and holder["waits"] == 1 and not holder["activity"]["ongoing"]


def test_the_dump_rule_and_privacy_cover_python(daemon, start_daemon):
    script = shutil.copy(SHOP, daemon.folder / "private.py")
    private = start_daemon('[privacy]\nexclude = ["comm=python3.9"]\n')
    withheld = while_busy(daemon, python(), SHOP, "secret")
    with ready(installed("python3.9", "python3.9"), script, "busy"):
        time.sleep(0.3)
        excluded, seen = private.snapshot(), daemon.snapshot("--last", "1s")
    for snapshot, name, expected in [(withheld, b"add_up", False), (excluded, b"private.py", False),
                                     (seen, b"private.py", True)]:
        details = b"".join(path.read_bytes() for path in Path(snapshot["path"]).glob("details*"))
        assert (name in details) == expected


def test_without_its_source_show_says_what_python_lacks(start_daemon):
    daemon = start_daemon(CONFIG + "[runtimes]\nenabled = false\n")
    assert "The Python calls of python3 were not recorded" in show(
        while_busy(daemon, python(), SHOP, "busy"))


def test_an_unknown_version_says_so_and_keeps_its_native_stack(daemon):
    snapshot, _ = crash(daemon, installed("python3.7", "python3"), SHOP, "crash")
    stack = report(snapshot)["stack"]
    assert not calls(stack, "python")
    assert "_PyEval_EvalFrameDefault" in [frame["function"] for frame in stack["frames"]]
    assert "Python 3.7 is not a version that itraced can read" in show(snapshot)
