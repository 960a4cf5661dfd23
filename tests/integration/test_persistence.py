"""History that outlives the daemon, the keeper, or a configuration."""

import ctypes
import fcntl
import os
import random
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from awkward import ready
from harness import BIN, SANITIZE, is_running, run, wait_for
from subjects import (ROOMY, assert_worked, build, event_ids, finish, launch, proc_status, samples,
                      triggered, triggered_pids)


def kill_keeper(daemon):
    keeper = wait_for(lambda: daemon.status()["keeper_pid"], "a keeper")
    os.kill(keeper, signal.SIGKILL)
    wait_for(lambda: not is_running(keeper), "the keeper to die")
    return keeper


def reasons(report):
    return {loss["reason"] for loss in report["losses"]}


def test_one_snapshot_has_what_ran_before_and_during_an_outage(start_daemon, scratch):
    before, during = build(scratch, "a", "work_a"), build(scratch, "b", "work_b")
    daemon = start_daemon(ROOMY)
    ids = event_ids(daemon)
    pid_a = finish(before, "exit")
    daemon.snapshot(str(pid_a))
    before.unlink()
    daemon.kill()
    pid_b = finish(during, "exit")
    snapshot = daemon.start().snapshot()
    assert daemon.status()["adopted"] and event_ids(daemon) == ids
    assert_worked(snapshot, pid_a, "work_a")
    assert_worked(snapshot, pid_b, "work_b")
    assert not snapshot["losses"]


def test_the_table_survives_through_a_checkpoint(start_daemon, scratch):
    program, stormer = build(scratch), build(scratch, "storm", flags=["-static"])
    daemon = start_daemon(ROOMY)
    with launch(program, "on-demand", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as survivor:
        finish(stormer, "storm", 20_000)
        daemon.kill()
        program.unlink()
        survivor.communicate()
    assert_worked(daemon.start().snapshot(str(survivor.pid)), survivor.pid)


def test_sideband_that_overflows_in_an_outage_is_reported_and_repaired(start_daemon, scratch):
    program, stormer = build(scratch), build(scratch, "storm", flags=["-static"])
    daemon = start_daemon(ROOMY)
    daemon.kill()
    finish(stormer, "storm", 6_000, cpu=0)
    with launch(program, "on-demand", cpu=0, stdin=subprocess.PIPE,
                stdout=subprocess.PIPE) as unseen:
        daemon.start()
        finish(stormer, "storm", 1, cpu=0)  # The kernel reports a loss with its next record.
        wait_for(lambda: daemon.ctl("snapshot", "--last", "1ms", f"exe={program}",
                                    check=False).returncode == 0, "the scan to find the process")
        unseen.communicate()
    snapshot = daemon.snapshot(str(unseen.pid))
    assert "lost_records" in reasons(snapshot) & reasons(daemon.status())
    assert_worked(snapshot, unseen.pid)


def test_a_dead_keeper_is_replaced_and_a_clean_stop_ends_it(start_daemon):
    daemon = start_daemon()
    ids = event_ids(daemon)
    old = kill_keeper(daemon)
    wait_for(lambda: daemon.status()["keeper_pid"] not in (0, old), "a new keeper")
    daemon.kill()
    assert event_ids(daemon.start()) == ids
    keeper = daemon.status()["keeper_pid"]
    assert proc_status(keeper, "RssAnon") < 1024 or SANITIZE
    daemon.process.terminate()
    assert daemon.process.wait(60) == 0
    wait_for(lambda: not is_running(keeper), "the keeper to end")
    assert not reasons(daemon.start().status())


SPINNER = """import os, signal
signal.alarm(60)
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
print("ready", flush=True)
while True: pass"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="the spinner takes a CPU")
def test_a_real_time_program_that_spins_cannot_keep_a_daemon_from_ending(start_daemon):
    daemon = start_daemon()
    with ready(sys.executable, "-c", SPINNER, cpu=max(os.sched_getaffinity(0))) as spinner:
        daemon.kill()
        assert spinner.poll() is None


def test_when_both_die_recording_starts_afresh_and_says_so(start_daemon):
    daemon = start_daemon()
    ids, keeper = event_ids(daemon), daemon.status()["keeper_pid"]
    daemon.kill()
    os.kill(keeper, signal.SIGKILL)
    wait_for(lambda: not is_running(keeper), "the keeper to die")
    status = daemon.start().status()
    assert not status["adopted"] and event_ids(daemon) != ids
    assert "fresh_start" in reasons(status) & reasons(daemon.snapshot())
    assert "afresh" in daemon.log()


def disable_event(holder, event_id):
    """Stops a perf event behind the daemon's back, through a process that holds it."""
    pidfd_getfd, ioc_id, ioc_disable = 438, 0x80082407, 0x2401
    process = os.pidfd_open(holder)
    for link in Path(f"/proc/{holder}/fd").iterdir():
        if os.readlink(link) == "anon_inode:[perf_event]":
            event = ctypes.CDLL(None).syscall(pidfd_getfd, process, int(link.name), 0)
            if struct.unpack("Q", fcntl.ioctl(event, ioc_id, bytes(8))) == (int(event_id),):
                fcntl.ioctl(event, ioc_disable, 0)
            os.close(event)
    os.close(process)


def test_an_event_that_has_stopped_is_restarted_and_the_gap_reported(start_daemon, scratch):
    program = build(scratch)
    daemon = start_daemon(ROOMY)
    ids = event_ids(daemon)
    disable_event(daemon.status()["keeper_pid"], ids["sampling"][0])
    (loss,) = wait_for(lambda: daemon.status()["losses"], "the watchdog")
    assert (loss["source"], loss["cpu"], loss["reason"]) == ("sampling", 0, "stalled")
    pid = finish(program, "exit", cpu=0)
    assert_worked(daemon.snapshot(), pid)
    assert event_ids(daemon) == ids


def test_the_keeper_speaks_to_root_alone(start_daemon):
    daemon = start_daemon()
    path = daemon.runtime / "keeper.sock"
    path.chmod(0o777)  # The keeper does not rely on the file's mode.
    if (child := os.fork()) == 0:
        os.setuid(54321)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as stranger:
            stranger.connect(str(path))
            try:
                stranger.send((1).to_bytes(4, "little") * 2 + bytes(40))
                os._exit(len(stranger.recv(100)))
            except ConnectionError:
                os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert daemon.status()["keeper_pid"] and "no keeper" not in daemon.log()


def test_a_second_daemon_leaves_the_first_alone(start_daemon):
    daemon = start_daemon()
    ids = event_ids(daemon)
    second = run(BIN / "itraced", "--config", daemon.config, "--runtime-dir", daemon.runtime,
                 "--state-dir", daemon.folder / "other", check=False)
    assert second.returncode == 1 and "another itraced" in second.stderr
    assert event_ids(daemon) == ids


def test_a_reload_replaces_only_what_it_affects_and_saves_that_first(start_daemon, scratch):
    program = build(scratch)
    daemon = start_daemon(ROOMY)
    before = event_ids(daemon)
    pid = finish(program, "exit")
    daemon.reload('[sampling]\nfrequency = "often"\n')
    assert event_ids(daemon) == before and "test.toml:2" in daemon.status()["warnings"][0]

    daemon.reload("[sampling]\nfrequency = 99\n")
    after = event_ids(daemon)
    assert after["scheduler"] == before["scheduler"] and after["sampling"] != before["sampling"]
    assert not daemon.status()["warnings"] and "reconfigured" in reasons(daemon.status())
    (saved,) = wait_for(daemon.snapshots, "the old rings to be saved")
    assert saved["trigger"]["kind"] == "reconfigure"
    assert_worked(saved, pid)


def test_a_pause_keeps_history_records_nothing_and_outlives_the_daemon(start_daemon, scratch):
    program = build(scratch)
    daemon = start_daemon(ROOMY)
    before = finish(program, "exit")
    daemon.ctl("pause")
    daemon.kill()
    assert daemon.start().status()["state"] == "paused"
    during = finish(program, "fault")
    daemon.ctl("pause", "--for", "100ms")
    wait_for(lambda: daemon.status()["state"] == "recording", "the pause to end")
    after = finish(program, "exit")
    snapshot = daemon.snapshot()
    assert_worked(snapshot, before)
    assert_worked(snapshot, after)
    assert not samples(snapshot, during) and during not in triggered_pids(daemon)
    assert "paused" in reasons(snapshot)


def test_a_crash_survives_a_kill_at_any_moment_and_nothing_leaks(start_daemon, scratch):
    program = build(scratch)
    daemon = start_daemon('[trigger.crash]\nrate = "1000/s"\nscope = "process"\n'
                          f'match = ["exe={program}"]\n')
    ids = event_ids(daemon)
    keeper = daemon.status()["keeper_pid"]
    descriptors = len(os.listdir(f"/proc/{keeper}/fd"))
    chance = random.Random(3)
    for _ in range(20):
        pid = finish(program, "fault")
        time.sleep(chance.choice([0, 0.001, 0.003, 0.01, 0.03]))
        daemon.kill()
        snapshot = triggered(daemon.start(), pid)
        assert not snapshot["damaged"]
        assert_worked(snapshot, pid)
    assert event_ids(daemon) == ids and len(daemon.snapshots()) == 20
    wait_for(lambda: len(os.listdir(f"/proc/{keeper}/fd")) == descriptors, "the copies to go")
    assert len(list(Path(daemon.state, "snapshots").iterdir())) == 20
