"""`itracectl show` on snapshots that the real daemon took, on a machine without PT."""

import fcntl
import json
import os
import pty
import re
import shutil
import struct
import subprocess
import termios
from pathlib import Path

import pytest

from harness import BIN, BUILD, PROGRAMS, ROOT, SANITIZE, compile_program, run, wait_for

ITRACECTL = BIN / "itracectl"
CONFIG = """
[trigger.crash]
match = ["comm=failures", "comm=gone", "comm=jitted"]
rate = "100/min"
scope = "process"
[trigger.request]
on = "request"
enabled = true
scope = "process"
"""


@pytest.fixture(scope="module")
def failures(daemon):
    return compile_program("failures.cc", daemon.folder / "failures")


def caused_by(daemon, *command):
    """Runs a program to its end, and gives the snapshot that it set off."""
    environment = {**os.environ, "ITRACE_REQUEST_SOCKET": str(daemon.request_socket)}
    # On a crowded machine it would otherwise take longer than the rings reach back.
    process = subprocess.Popen(["nice", "-n", "-20", "prlimit", "--core=0", *command],
                               env=environment, stdout=subprocess.DEVNULL)
    process.wait(120)
    return wait_for(lambda: [snapshot for snapshot in daemon.snapshots()
                             if snapshot["trigger"]["pid"] == process.pid], "its snapshot")[0]


@pytest.fixture(scope="module")
def crash(daemon, failures):
    return caused_by(daemon, failures, "null")


def show(snapshot, *arguments):
    return run(ITRACECTL, "show", snapshot["path"], *arguments).stdout


def report(snapshot, *arguments):
    return json.loads(run(ITRACECTL, "--json", "show", snapshot["path"], *arguments).stdout)


def functions(holder):
    return [frame["function"] for frame in holder.get("stack", {}).get("frames", [])]


def line_of(comment):
    lines = (PROGRAMS / "failures.cc").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if comment in line)


def on_terminal(rows, columns, *arguments, **variables):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    environment = {"PATH": os.environ["PATH"], "TERM": "xterm", "PAGER": "sed s/^/paged:/"}
    process = subprocess.Popen([ITRACECTL, "show", *arguments], stdout=theirs,
                               env={**environment, **variables})
    os.close(theirs)
    output = b""
    with open(ours, "rb", buffering=0) as terminal:
        try:
            while piece := terminal.read(65536):
                output += piece
        except OSError:  # The other side has closed.
            pass
    assert process.wait(60) == 0
    return output.decode()


def test_a_crash_says_who_died_of_what_and_where(daemon, crash):
    text = daemon.ctl("show", crash["id"]).stdout
    fault = line_of("The fault.")
    assert text.startswith(f"failures (pid {crash['trigger']['pid']}) died of SIGSEGV in "
                           f"shop::total_of at failures.cc:{fault}\n"
                           "Null pointer: the instruction used address 0x8, from 0x8(%rdi).\n")
    assert re.search(rf"shop::total_of \(inlined\) +failures.cc:{fault} .*\n"
                     rf" +shop::charge +failures.cc:{line_of('The inlined call.')} .*\n"
                     r" +shop::checkout .*\n +main ", text), text
    assert "no Intel PT" in text


def test_without_pt_a_crash_shows_the_work_and_the_sleep_before_it(crash):
    steps = report(crash, "--full")["timeline"]
    sleep = max((step for step in steps if step["state"] == "blocked"),
                key=lambda step: int(step["duration_ns"]))
    assert int(sleep["duration_ns"]) >= 149e6
    place = steps.index(sleep)
    assert any("shop::load_catalog" in functions(step) for step in steps[:place])
    assert any("shop::price_items" in functions(step) for step in steps[place + 1:])


def test_a_crash_shows_the_other_threads_with_their_names_made_harmless(crash):
    others = {other["thread"]["name"]: other for other in report(crash)["other_threads"]}
    assert others["indexer"]["state"] in ("running", "preempted")
    assert "shop::index_forever" in functions(others["indexer"])
    assert others["waiter\033[2J"]["state"] == "blocked"
    assert "waiter\\x1b[2J" in show(crash) and "\033" not in show(crash, "--full")


@pytest.mark.parametrize("how, signal, diagnosis, function", [
    ("call", "SIGSEGV", "It jumped to 0x0, as through a null pointer.", "shop::checkout"),
    ("overflow", "SIGSEGV", "The stack overflowed", "shop::descend"),
    ("divide", "SIGFPE", "An integer division by zero", "shop::checkout"),
    ("assert", "SIGABRT", "An assertion failed.", "shop::checkout"),
    ("throw", "SIGABRT", "A C++ exception was thrown and not caught.", "shop::checkout"),
    ("kill", "SIGQUIT", "The signal was sent", "shop::checkout"),
])
def test_each_kind_of_crash_is_explained(daemon, failures, how, signal, diagnosis, function):
    lines = show(caused_by(daemon, failures, how)).splitlines()
    assert f"died of {signal} in {function}" in lines[0]
    assert lines[1].startswith(diagnosis)


def test_a_crash_fits_a_small_terminal_and_only_longer_text_is_paged(crash):
    plain = on_terminal(24, 80, crash["path"], NO_COLOR="1")
    assert "\033" not in plain and "paged:" not in plain
    assert len(plain.splitlines()) < 24 and max(map(len, plain.splitlines())) <= 80
    assert re.sub("\033\\[[0-9]+m", "", coloured := on_terminal(24, 80, crash["path"])) == plain
    assert coloured != plain
    assert on_terminal(24, 80, crash["path"], "--full").startswith("paged:")
    assert "paged:" not in on_terminal(24, 80, crash["path"], "--full", "--no-pager")
    assert "Registers" in on_terminal(24, 80, crash["path"], "--full", PAGER="no-such-pager")


def test_an_archive_shows_the_same_to_anybody_once_the_program_is_gone(daemon, scratch):
    program = compile_program("failures.cc", scratch / "gone", "-O2")
    snapshot = caused_by(daemon, program, "null")
    expected = show(snapshot)
    program.unlink()
    archive = scratch / "crash.itrace"
    daemon.ctl("get", snapshot["id"], "-o", archive)
    archive.chmod(0o644)
    client = shutil.copy(ITRACECTL, scratch)
    assert "shop::total_of" in expected
    assert run(client, "show", archive, user=65534, group=65534, extra_groups=[]).stdout == expected


def test_filters_narrow_the_report_and_the_summary(crash):
    whole = report(crash, "--summary")
    assert (int(whole["instructions"]), int(whole["gaps"])) == (0, 0)
    indexer = report(crash, "--summary", "comm=indexer")
    assert indexer["threads"] == 1 and 0 < int(indexer["samples"]) < int(whole["samples"])
    assert int(report(crash, "--summary", "--last", "50ms")["samples"]) < int(whole["samples"])
    assert "shop::index_forever" in functions(report(crash, "comm=indexer")["hottest"][0])
    assert "Nothing was recorded" in show(crash, "comm=nobody")
    for wrong in (["--last", "soon"], ["--jobs", "0"], ["colour=red"]):
        assert run(ITRACECTL, "show", crash["path"], *wrong, check=False).returncode == 2


def test_any_other_snapshot_shows_load_stacks_and_waits(daemon, failures):
    process = subprocess.Popen(["nice", "-n", "-20", failures])
    process.wait(120)
    snapshot = daemon.snapshot("--reason", "looks slow", f"pid={process.pid}")
    found = report(snapshot)
    assert found["busiest"][0]["pid"] == process.pid
    assert any("shop::load_catalog" in functions(hot) for hot in found["hottest"])
    assert any(wait["thread"]["tid"] == process.pid and int(wait["duration_ns"]) >= 149e6
               for wait in found["longest_waits"])
    assert re.search("looks slow.*Busiest processes.*Hottest stacks.*Longest waits",
                     show(snapshot), re.DOTALL)


def test_an_overrun_shows_what_the_thread_did_and_who_ran_while_it_waited(daemon):
    program = compile_program("slow_request.cc", daemon.folder / "slow_request",
                              f"-I{ROOT}/client/libitrace", BUILD / "lib" / "libitrace.so",
                              f"-Wl,-rpath,{BUILD}/lib", *SANITIZE)
    snapshot = caused_by(daemon, program)
    assert re.match(r"slow_request \(pid \d+\) overran a deadline, taking .*: slow request\n",
                    show(snapshot))
    found = report(snapshot)
    spent = {kind: int(time) for kind, time in found["time_spent"].items()}
    assert sum(spent.values()) == int(found["end_ns"]) - int(found["start_ns"])
    assert spent["running_ns"] >= 35e6, show(snapshot, "--full")
    ran = [name for step in found["timeline"] if step["state"] == "running"
           for name in functions(step)]
    assert ran.index("parse_request") < ran.index("render_reply") and "warm_up" not in ran
    wait = max((step for step in found["timeline"] if step["state"] == "blocked"),
               key=lambda step: int(step["duration_ns"]))
    assert "rebuild_cache" in functions(wait["meanwhile"])


def test_a_function_trigger_shows_its_callers(daemon, failures):
    daemon.ctl("trigger", "add", "priced", "on=function", f"binary={failures}",
               "function=shop::price_items", "scope=process")
    try:
        snapshot = caused_by(daemon, failures)
    finally:
        daemon.ctl("trigger", "remove", "priced")
    assert "called shop::price_items (trigger priced)" in show(snapshot).splitlines()[0]
    assert [name for name in functions(report(snapshot)) if name != "burn"][:2] == [
        "shop::price_items", "main"]


def test_jit_code_is_named_from_the_saved_map(daemon):
    snapshot = caused_by(daemon, compile_program("jitted.c", daemon.folder / "jitted"))
    Path(f"/tmp/perf-{snapshot['trigger']['pid']}.map").unlink()
    assert functions(report(snapshot))[:2] == ["script:count_down", "main"]
