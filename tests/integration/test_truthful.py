"""What is not known is shown as not known, and what is shown is of the right process."""

import os
import re
import signal
import time
from pathlib import Path

import pytest

import awkward
import forge
import subjects
from awkward import CONFIG, fill_scheduler_ring, ready, report
from harness import BIN, compile_program, run
from subjects import finish, samples, triggered

SMALL_RINGS = CONFIG + '[scheduler]\nbuffer_per_cpu = "256K"\n'
CPUS = sorted(os.sched_getaffinity(0))


@pytest.mark.parametrize("waits, state", [("false", "unknown"), ("true", "blocked")])
def test_a_sleep_that_the_switches_no_longer_cover_is_not_called_running(start_daemon, scratch,
                                                                         waits, state):
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    daemon = start_daemon(CONFIG + f"[waits]\nenabled = {waits}\n")
    with ready(awkward.build(scratch), "nap", cpu=CPUS[0]) as process:
        time.sleep(1)
        fill_scheduler_ring(CPUS[1])
        process.communicate()
    steps = report(triggered(daemon, process.pid), "--full")["timeline"]
    longest = max(steps, key=lambda step: int(step["duration_ns"]))
    assert longest["state"] == state and int(longest["duration_ns"]) > 0.9e9


def test_an_open_wait_lasts_until_a_narrowed_snapshot_is_taken(start_daemon, scratch):
    daemon = start_daemon('[scheduler]\nbuffer_per_cpu = "16M"\n')
    with ready(awkward.build(scratch), "nap") as process:
        time.sleep(1)
        wait = report(daemon.snapshot(f"pid={process.pid}"))["longest_waits"][0]
    assert wait["ongoing"] and int(wait["duration_ns"]) > 0.9e9


def test_a_thread_that_slept_through_every_ring_is_listed(start_daemon, scratch):
    daemon = start_daemon(SMALL_RINGS)
    program = awkward.build(scratch)
    for _ in range(8):
        with ready(program, "sleeper", cpu=CPUS[0]) as process:
            fill_scheduler_ring(CPUS[0])
            process.communicate()
        others = report(triggered(daemon, process.pid))["other_threads"]
        (sleeper,) = [other for other in others if other["thread"]["name"] == "sleeper"]
        assert sleeper["state"] != "running"


def test_a_snapshot_of_some_cpus_claims_no_wait(start_daemon, scratch):
    if len(CPUS) < 2:
        pytest.skip("needs two CPUs")
    daemon = start_daemon()
    with ready(awkward.build(scratch), "nap", cpu=CPUS[0]) as process:
        shown = report(daemon.snapshot("--cpus", CPUS[0], f"pid={process.pid}"))
    assert not shown.get("longest_waits")
    assert any("may have run on the others" in line for line in shown["missing"])


def test_a_crash_holds_nothing_of_its_pids_previous_owner(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    earlier = subjects.build(scratch, "earlier", "earlier_work")
    later = subjects.build(scratch, "later")
    reuser = compile_program("with_pid.c", scratch / "with_pid")
    pid = finish(earlier, "rest")
    assert run("prlimit", "--core=0", reuser, pid, later, "fault").returncode == 0
    crash = triggered(daemon, pid)
    assert {sample.comm for sample in samples(crash)} <= {"later", "with_pid"}
    assert b"earlier" not in Path(crash["path"], "perf.data").read_bytes()
    subjects.assert_worked(crash, pid)


@pytest.mark.parametrize("sent, diagnosis", [
    (signal.SIGABRT, r"The signal was sent by python3 \(pid \d+, uid 0\)\."),
    (signal.SIGTERM, "It called abort."),
])
def test_a_signal_that_finds_a_thread_in_malloc_does_not_blame_the_heap(start_daemon, scratch, sent,
                                                                        diagnosis):
    daemon = start_daemon(CONFIG)
    program = awkward.build(scratch)
    for _ in range(5):
        with ready(program, "allocate") as process:
            process.stdin.close()
            time.sleep(0.05)
            process.send_signal(sent)
            process.wait()
        (said,) = report(triggered(daemon, process.pid))["diagnosis"]
        assert re.fullmatch(diagnosis, said)


def test_the_allocators_own_abort_is_still_told(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    crash = triggered(daemon, finish(awkward.build(scratch), "double-free"))
    assert report(crash)["diagnosis"][0].startswith("The allocator found a double free")


def test_a_fault_that_a_handler_raises_again_is_a_fault(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    crash = triggered(daemon, finish(subjects.build(scratch), "raise-again"))
    assert report(crash)["diagnosis"][0].startswith("Null pointer")


def test_status_and_last_say_how_much_history_there_is(start_daemon):
    daemon = start_daemon(SMALL_RINGS)
    time.sleep(2)
    for cpu in CPUS:
        fill_scheduler_ring(cpu)
    assert re.search(r"History: the last .*[\d.]+ ms of scheduler", daemon.ctl("status").stdout)
    taken = daemon.ctl("snapshot", "--last", "90s")
    assert re.search(r"Of the last .*, only .* of scheduler.*Raise buffer_per_cpu", taken.stderr)
    assert "Of the last" in daemon.ctl("show", "latest", "--full").stdout
    assert "Of the last" not in daemon.ctl("snapshot", "--last", "1ms").stderr


def test_with_a_match_latest_is_the_latest_that_matches(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    for name in "web", "web", "db":
        pid = finish(subjects.build(scratch, name), "fault")
        triggered(daemon, pid)
        if name == "web":
            wanted = pid
    assert daemon.ctl("show", "latest", "web").stdout.startswith(f"web (pid {wanted}) died")
    assert daemon.ctl("export", "latest", "exe=*/web", "--format=folded").stdout.startswith("web;")
    refused = daemon.ctl("show", "latest", "unit=nginx", check=False)
    assert refused.returncode == 1 and "no snapshot matches unit=nginx" in refused.stderr

    with ready(awkward.build(scratch), "sleeper") as process:
        process.communicate()
    crash = triggered(daemon, process.pid)
    assert daemon.json("show", "latest", "comm=sleeper")["id"] == crash["id"]


@pytest.mark.parametrize("flags", [["-pie"], ["-no-pie"]])
def test_a_stripped_frame_has_the_place_that_addr2line_takes(start_daemon, scratch, flags):
    daemon = start_daemon(CONFIG)
    whole = subjects.build(scratch, "whole", flags=flags)
    run("strip", whole, "-o", scratch / "bare")
    crash = triggered(daemon, finish(scratch / "bare", "fault"))
    frames = report(crash)["stack"]["frames"][:2]
    places = [hex(int(frame["file_address"])) for frame in frames]
    assert run("addr2line", "-fe", whole, *places).stdout.splitlines()[::2] == ["fault", "main"]
    assert f"Build ID: {frames[0]['build_id']}\n" in run("readelf", "-n", whole).stdout
    text = run(BIN / "itracectl", "show", crash["path"]).stdout
    assert text.splitlines()[0].endswith(f" at bare+{places[0]}")
    assert re.search(rf"{re.escape(frames[1]['function'])} +bare\+{places[1]}\n", text)


def test_a_program_that_ended_unseen_does_not_go_on_waiting(tmp_path):
    program = forge.Program(tmp_path)
    data = forge.PerfData()
    data.name(10, 10, "brief")
    data.map(10, program)
    data.switch(1000, 0, (0, 0), (10, 10))
    data.switch(2000, 0, (10, 10), (0, 0))
    data.switch(10**9, 0, (0, 0), (20, 20))

    def waiting(folder, **process):
        path = forge.snapshot(tmp_path / folder, data, program, processes=[{"pid": 10, **process}])
        return [wait["thread"]["tid"] for wait in report({"path": path})["longest_waits"]]

    assert 10 in waiting("alive") and 10 not in waiting("ended", end_ns=3000)
