"""Crashes are sorted by their cause, counted, and saved fairly."""

import json
import os
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from analysts import analysed, analysts
from harness import BIN, PROGRAMS, compile_program, run, wait_for
from subjects import finish, launch

ONLY_OURS = '[trigger.crash]\nmatch = ["exe=*/itrace-*"]\nscope = "process"\n'


def build(folder, *flags):
    folder.mkdir(exist_ok=True)
    return compile_program("bugs.c", folder / "bugs", "-Wl,--build-id", *flags)


def groups(daemon, *match):
    return daemon.json("list", "--group", *match)["bugs"]


def counts(daemon):
    return {bug["site"].split()[0]: int(bug["count"]) for bug in groups(daemon)}


def crash(daemon, program, bug, times=1):
    """One after the other, as the daemon sees them."""
    def seen():
        (trigger,) = [each for each in daemon.status()["triggers"] if each["name"] == "crash"]
        return int(trigger["fired"]) + int(trigger["suppressed"])

    before = seen()
    for _ in range(times):
        finish(program, bug, stderr=subprocess.DEVNULL)
    wait_for(lambda: seen() >= before + times, "the daemon to see them")


def test_three_bugs_give_three_groups_that_outlast_a_rebuild_and_a_restart(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    program = build(scratch)
    for bug, times in ("parse", 20), ("price", 8), ("render", 2):
        crash(daemon, program, bug, times)
    wait_for(lambda: counts(daemon) == {"parse": 20, "price": 8, "render": 2}, "three groups")
    sites = [each["analysis"]["site"].split()[0] for each in analysed(daemon, 8)]
    assert sorted(sites) == ["parse"] * 3 + ["price"] * 3 + ["render"] * 2
    before = {bug["signature"] for bug in groups(daemon)}

    daemon.stop()
    daemon.start()
    rebuilt = build(scratch / "elsewhere", "-DPADDING=7", "-O0")
    for bug in "parse", "price", "render":
        crash(daemon, rebuilt, bug)
    wait_for(lambda: counts(daemon) == {"parse": 21, "price": 9, "render": 3}, "the same groups")
    assert {bug["signature"] for bug in groups(daemon)} == before
    assert all(len(bug["build_ids"]) == 2 for bug in groups(daemon))
    lines = daemon.ctl("list", "--group").stdout.splitlines()
    assert len(lines) == 4 and " 21 " in lines[1] and lines[1].endswith("parse at bugs.c:13")


def test_a_signature_looks_past_abort_and_takes_a_recursion_as_a_whole(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS + 'rate = "100/min"\n')
    program = build(scratch)
    for bug, times in ("stock", 1), ("address", 1), ("overflow", 6):
        crash(daemon, program, bug, times)
    frames = [each["analysis"]["frames"] for each in analysed(daemon, 3)]
    assert frames[:3] == [["check_stock", "main"], ["check_address", "main"], ["ping", "pong"]]
    wait_for(lambda: sorted(counts(daemon).values()) == [1, 1, 6], "three groups")


def test_python_bugs_with_one_native_stack_are_told_apart(start_daemon, scratch):
    daemon = start_daemon('[trigger.crash]\nmatch = ["comm=python3"]\nscope = "process"\n')
    script = scratch / "two.py"
    script.write_text("import ctypes, sys\ndef one(): ctypes.string_at(8)\n"
                      "def two(): ctypes.string_at(8)\nglobals()[sys.argv[1]]()\n")
    for name in ["one"] * 9 + ["two"]:
        finish("/usr/bin/python3", script, name)
    wait_for(lambda: counts(daemon) == {"one": 9, "two": 1}, "both bugs")


def test_endless_bugs_are_bounded(start_daemon, scratch):
    """A new file is a new bug, for all that the daemon can tell."""
    daemon = start_daemon(ONLY_OURS + 'rate = "1/h"\n')
    program = build(scratch)
    for number in range(14):
        shutil.copy(program, scratch / "next")
        os.link(scratch / "next", scratch / f"kept{number}")
        crash(daemon, (scratch / "next").rename(scratch / "moving"), "parse")
    assert len(analysed(daemon, 10)) == 10


def test_earlier_snapshots_get_theirs_and_it_travels_in_the_file(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    crash(daemon, build(scratch), "price")
    (first,) = analysed(daemon, 1)
    daemon.stop()
    shutil.rmtree(daemon.state / "summaries")
    (daemon.state / "bugs").unlink()
    daemon.start()
    assert analysed(daemon, 1) == [first] and counts(daemon) == {"price": 1}
    assert first["analysis"]["headline"] == daemon.ctl("show", first["id"]).stdout.splitlines()[0]
    daemon.ctl("get", first["id"], "-o", scratch / "crash.itrace")
    run("zstd", "-d", scratch / "crash.itrace", "-o", scratch / "crash.tar")
    with tarfile.open(scratch / "crash.tar") as archive:
        assert json.load(archive.extractfile("summary.json")) == first["analysis"]
    assert "price" in run(BIN / "itracectl", "show", scratch / "crash.itrace").stdout


def test_watch_and_the_log_carry_the_signature(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    with launch(BIN / "itracectl", "--socket", daemon.socket, "--json", "watch",
                stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher:
        try:
            watcher.stderr.readline()
            crash(daemon, build(scratch), "render")
            event = next(event for event in map(json.loads, watcher.stdout)
                         if event["kind"] == "snapshot_analysed")
        finally:
            watcher.kill()
    assert event["bug"]["count"] == "1" and event["bug"]["site"].startswith("render at bugs.c:")
    assert event["bug"]["signature"] == event["snapshot"]["analysis"]["signature"]
    assert event["bug"]["signature"] in daemon.log()


def test_list_and_delete_choose_by_signature(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    program = build(scratch)
    crash(daemon, program, "parse", 3)
    crash(daemon, program, "price", 3)
    ids = [each["id"] for each in analysed(daemon, 6)]
    term = "signature=" + daemon.snapshots()[0]["analysis"]["signature"][:9]
    assert [each["id"] for each in daemon.snapshots(term)] == ids[:3]
    assert [bug["latest_id"] in ids[:3] for bug in groups(daemon, term)] == [True]
    assert not groups(daemon, "comm=other")
    daemon.ctl("pin", ids[0])
    assert daemon.json("delete", term)["ids"] == ids[1:3]
    partly = daemon.ctl("delete", ids[3], "nonesuch", ids[4], check=False)
    assert partly.returncode == 1 and "nonesuch" in partly.stderr
    assert [each["id"] for each in daemon.snapshots()] == [ids[0], ids[5]]
    assert counts(daemon) == {"parse": 3, "price": 3}
    for words in ["snapshot", term], ["delete", ids[0], term]:
        assert daemon.ctl(*words, check=False).returncode == 2


def test_the_analyst_has_no_privilege(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    crash(daemon, build(scratch), "parse")
    analysed(daemon, 1)
    (pid,) = analysts(daemon)
    status = dict(line.split(":\t", 1) for line in
                  Path(f"/proc/{pid}/status").read_text().splitlines() if ":\t" in line)
    assert set(status["Uid"].split()) == set(status["Gid"].split()) == {"65534"}
    assert int(status["CapPrm"], 16) == 0 and status["NoNewPrivs"] == "1"
    assert Path(f"/proc/{pid}/mem").stat().st_uid == 0  # Others of its user cannot read it.
    if not shutil.which("gdb"):
        pytest.skip("gdb is not installed")
    clone = f"syscall(56, {signal.SIGCHLD:d}, 0L)"  # TSan has a fork() of its own.
    tried = run("gdb", "-q", "-batch", "-p", pid, "-ex", "p (int)socket(2, 1, 0)",
                "-ex", 'p (int)open64("/etc/passwd", 0)', "-ex", f"p (int){clone}").stdout
    assert tried.count("= -1") == 3


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_an_analyst_that_fails_costs_no_snapshot_and_no_analysis(start_daemon, scratch, fate):
    daemon = start_daemon(ONLY_OURS)
    program = build(scratch)
    crash(daemon, program, "parse")
    analysed(daemon, 1)
    os.kill(*analysts(daemon), fate)
    crash(daemon, program, "price")
    wait_for(lambda: len(daemon.snapshots()) == 2, "the snapshot")
    assert analysed(daemon, 2)[1]["analysis"]["site"].startswith("price at ")


def test_a_snapshot_that_cannot_be_read_says_so(start_daemon, scratch):
    daemon = start_daemon(ONLY_OURS)
    crash(daemon, build(scratch), "parse")
    (snapshot,) = analysed(daemon, 1)
    daemon.stop()
    shutil.rmtree(daemon.state / "summaries")
    with open(Path(snapshot["path"]) / "perf.data", "r+b") as data:
        data.seek(8)
        data.write((PROGRAMS / "bugs.c").read_bytes()[:96])
    daemon.start()
    (damaged,) = analysed(daemon, 1)
    assert damaged["analysis"]["error"] and not damaged["analysis"]["frames"]
