"""Many crashes at once, and crashes without end."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

import awkward
from awkward import CONFIG, functions
from harness import wait_for
from subjects import finish, launch, samples, triggered


def test_50_programs_that_crash_at_once_give_50_snapshots_with_stacks(start_daemon, scratch):
    daemon = start_daemon()
    original = awkward.build(scratch)
    signal, release = os.pipe()
    with ExitStack() as stack:
        with os.fdopen(signal) as stdin, os.fdopen(release, "w"):
            crowd = [stack.enter_context(launch(shutil.copy(original, scratch / f"program{n}"),
                                                "nap", stdin=stdin, stdout=subprocess.PIPE))
                     for n in range(50)]
            assert all(process.stdout.readline() == b"ready\n" for process in crowd)
    for process in crowd:
        assert functions(triggered(daemon, process.pid))[:2] == ["fault", "main"]
    # A frozen CPU is listed once its copy takes a second: `bench/run crash-storm` counts those.
    assert {loss["reason"] for loss in daemon.status()["losses"]} <= {"frozen"}


def test_notices_that_did_not_fit_are_counted_without_a_further_crash(start_daemon, scratch):
    daemon = start_daemon(CONFIG.replace("100/min", "1/h"))
    with daemon.frozen():
        finish(awkward.build(scratch), "crash-loop", 300, cpu=0)

    def lost():
        return sum(int(loss["count"]) for loss in daemon.status()["losses"]
                   if loss["reason"] == "lost_records")

    count = wait_for(lost, "the loss")
    (trigger,) = [entry for entry in daemon.status()["triggers"] if entry["name"] == "crash"]
    assert count + int(trigger["fired"]) + int(trigger["suppressed"]) == 300


@pytest.mark.parametrize("name, how, function", [("victim", "work-then-crash", "fault"),
                                                 ("looper", "double-free", "abort")])
def test_a_loop_that_outruns_the_daemon_hides_no_other_bug(start_daemon, scratch, name, how,
                                                           function):
    daemon = start_daemon(CONFIG.replace("100/min", "1/h"))
    programs = {each: awkward.build(scratch, each) for each in {"looper", name}}
    with daemon.frozen():
        finish(programs["looper"], "crash-loop", 300, cpu=0)
        pid = finish(programs[name], how, cpu=0)
    assert any(function in each for each in functions(triggered(daemon, pid)))
    assert "lost_records" in {loss["reason"] for loss in daemon.status()["losses"]}


def test_crash_loops_do_not_blind_another_program(start_daemon, scratch):
    daemon = start_daemon('[trigger.crash]\nscope = "process"\n'
                          '[sampling]\nbuffer_per_cpu = "64M"\n')
    looper, victim = awkward.build(scratch, "looper"), awkward.build(scratch, "victim")
    with ExitStack() as stack:
        for _ in range(3):
            stack.callback(stack.enter_context(launch(looper, "crash-loop")).kill)
        pid = finish(victim, "work-then-crash", 1000)
        snapshot = triggered(daemon, pid)
    # A second has 499. `bench/run crash-storm` measures the share.
    assert len(samples(snapshot, pid)) > 250
