"""Triggers that fire with nobody watching: stall, pressure and exit, and `after` on any."""

import os
import re
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import subjects
from awkward import ready, report
from harness import BIN, compile_program, run, wait_for
from subjects import finish, launch, samples, triggered, triggered_pids


def opening(snapshot):
    return run(BIN / "itracectl", "show", snapshot["path"]).stdout.splitlines()


def test_only_a_long_wait_for_the_disk_fires_by_default(start_daemon):
    on = {entry["on"]: entry for entry in start_daemon().status()["triggers"] if entry["enabled"]}
    assert set(on) == {"crash", "oom", "stall"}
    assert on["stall"]["settings"] == ["state=disk", "longer_than=30.0s"]


def on_a_lock(program, seconds):
    return (f'[trigger.stuck]\non = "stall"\nstate = ["lock"]\nrate = "100/min"\n'
            f'longer_than = "{seconds}s"\nmatch = ["exe={program}"]\nscope = "process"\n')


def test_threads_that_queue_up_are_one_stall_but_hide_no_later_one(start_daemon, scratch):
    program = compile_program("stalls.cc", scratch / "stalls")
    daemon = start_daemon(on_a_lock(program, 3))

    def one_more_waits():
        queue.stdin.write(b"\n")
        queue.stdin.flush()
        assert queue.stdout.readline() == b"ready\n"

    def fired():
        return sorted(Path(f"/proc/{entry['trigger']['tid']}/comm").read_text().strip()
                      for entry in daemon.snapshots())

    with ready(program, "queue") as queue:
        time.sleep(0.9)  # More than the 0.6 s from one look to the next.
        one_more_waits()
        wait_for(fired, "the first stall")
        one_more_waits()
        wait_for(lambda: "late" in fired(), "the second stall")
        assert fired() == ["early", "late"]


def test_a_stall_fires_once_and_while_it_lasts(start_daemon, scratch):
    program = compile_program("stalls.cc", scratch / "stalls")
    daemon = start_daemon(on_a_lock(program, 1))
    with ready(program, "mutex"), ready(program, "deadlock") as stuck:
        snapshot = triggered(daemon, stuck.pid)
        time.sleep(1)
        assert triggered_pids(daemon) == [stuck.pid]
    trigger = snapshot["trigger"]
    assert int(trigger["time_ns"]) - int(trigger["start_ns"]) >= 1e9
    first, second, *_ = opening(snapshot)
    assert re.match(r"stalls \(pid \d+\) has been waiting for a lock for ", first)
    assert second.startswith("Deadlock: one ")


@pytest.mark.parametrize("settings, fires", [([], {"status", "killed", "terminated"}),
                                             (["signals=KILL"], {"killed"})])
def test_an_exit_fires_for_failures_or_for_chosen_signals(start_daemon, settings, fires):
    daemon = start_daemon()
    daemon.ctl("trigger", "add", "ended", "on=exit", "match=comm=sh", "rate=100/min",
               "scope=process", *settings)
    pids = {"success": finish("sh", "-c", "exit 0"), "status": finish("sh", "-c", "exit 3")}
    finish("false")
    for name, number in ("terminated", signal.SIGTERM), ("killed", signal.SIGKILL):
        with ready("sh", "-c", "echo ready; read _") as process:
            process.send_signal(number)
            process.wait()
            pids[name] = process.pid
    first, second, *_ = opening(triggered(daemon, pids["killed"]))
    assert first.endswith("was killed by SIGKILL") and f"(pid {os.getpid()}, uid 0)" in second
    assert {name for name, pid in pids.items() if pid in triggered_pids(daemon)} == fires
    if "status" in fires:
        assert opening(triggered(daemon, pids["status"]))[0].endswith("exited with status 3")


def test_pressure_fires_as_it_rises(start_daemon):
    if not Path("/proc/pressure").exists():
        pytest.skip("the kernel keeps no pressure information")
    daemon = start_daemon('[trigger.pressure]\nresource = "cpu"\nthreshold = "60%"\n')
    with ExitStack() as stack:
        for _ in range(4 * os.cpu_count()):
            stack.callback(stack.enter_context(launch("sha256sum", "/dev/zero")).kill)
        wait_for(daemon.snapshots, "the snapshot")
        time.sleep(2)
        snapshot = daemon.json("info", daemon.snapshots()[0]["id"])
    assert re.match(r"The machine was short of cpu for \d+% of ", opening(snapshot)[0])
    assert snapshot["trigger"]["pressure_percent"] >= 60
    assert report(snapshot)["busiest"]


@pytest.mark.parametrize("restart", [False, True])
def test_a_trigger_keeps_what_comes_after_it(start_daemon, scratch, restart):
    program = subjects.build(scratch)
    daemon = start_daemon(subjects.ROOMY.replace("[sampling]", 'after = "2s"\nscope = "machine"\n'
                                                 "[sampling]"))
    crashed = finish(program, "fault")
    later = finish(program, "work")
    if restart:
        daemon.kill()
        daemon.start()
    snapshot = triggered(daemon, crashed)
    assert int(snapshot["clock"]["perf_ns"]) - int(snapshot["trigger"]["time_ns"]) > 1.99e9
    for pid in crashed, later:
        assert [sample for sample in samples(snapshot, pid) if "work" in sample.stack]


@pytest.mark.parametrize("settings, remedy", [
    (["on=stall", "state=busy"], "runnable"), (["on=stall", "longer_than=1ms"], "100.0 ms"),
    (["on=pressure", "threshold=20"], "20%"), (["on=pressure", "resource=disk"], "io"),
    (["on=exit", "signals=SIGKIL"], "SIGKILL"), (["on=crash", "state=disk"], "does not apply"),
    (["on=crash", "after=1h"], "out of range")])
def test_settings_that_make_no_sense_are_refused(start_daemon, settings, remedy):
    refused = start_daemon().ctl("trigger", "add", "new", *settings, check=False)
    assert refused.returncode != 0 and remedy in refused.stderr
