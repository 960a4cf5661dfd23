"""What each release stored, holds or runs still works with this checkout."""

import json
import os
import subprocess

import pytest

from harness import BASE_CONFIG, BIN, ROOT, Daemon, perf_script, run, wait_for
from subjects import ROOMY, assert_worked, build, event_ids, finish, launch, triggered

RELEASES = ["c5129d0"]


@pytest.fixture(scope="module", params=RELEASES)
def release(request):
    built = run(ROOT / "scripts" / "build-release", request.param, check=False, timeout=3000)
    if built.returncode == 3:
        pytest.skip(built.stderr)
    assert built.returncode == 0, built.stderr[-3000:]
    return ROOT / built.stdout.strip()


@pytest.fixture
def old(release, scratch):
    if os.geteuid() != 0:
        pytest.skip("recording every CPU needs root")
    daemon = Daemon(scratch / "daemon", ROOMY)
    daemon.programs = release
    daemon.config.write_text(BASE_CONFIG.replace("[history]\nenabled = false\n", ""))
    try:
        yield daemon.start()
    finally:
        print(daemon.log())
        daemon.stop()


def upgrade(daemon):
    daemon.kill()
    daemon.programs = BIN
    daemon.start()


def crash_stack(client, source):
    shown = json.loads(run(client, "--json", "show", source).stdout)
    return [frame["function"] for frame in shown["stack"]["frames"]][:2]


def test_its_snapshots_and_archives_open_whole(old, release, scratch):
    program = build(scratch)
    pid = finish(program, "fault")
    before = triggered(old, pid)
    old.ctl("pin", before["id"])
    old.ctl("get", before["id"], "-o", scratch / "old.itrace")
    program.unlink()
    upgrade(old)
    old.programs = release  # Its client prints the fields that it printed before.
    assert old.json("info", before["id"]) == {**before, "pinned": True}
    assert_worked(before, pid)
    for source in before["path"], scratch / "old.itrace":
        assert crash_stack(BIN / "itracectl", source) == ["fault", "main"]


def test_its_live_rings_keeper_and_process_table_are_adopted(old, scratch):
    program = build(scratch)
    gone = finish(program, "rest")
    living = launch(program, "on-demand", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    living.stdin.write(b".")
    living.stdin.flush()
    living.stdout.readline()
    old.snapshot()
    keeper, events = old.status()["keeper_pid"], event_ids(old)
    old.kill()
    crashed = finish(program, "fault")
    upgrade(old)
    assert old.status()["adopted"]
    assert (old.status()["keeper_pid"], event_ids(old)["sampling"]) == (keeper, events["sampling"])
    # The scheduler's rings are of another kind now, and their history has a snapshot of its own.
    (replaced,) = wait_for(lambda: [entry for entry in old.snapshots()
                                    if entry["trigger"]["kind"] == "reconfigure"], "that snapshot")
    assert perf_script(old.json("info", replaced["id"]), "--show-switch-events", "--pid", gone)
    assert crash_stack(BIN / "itracectl", triggered(old, crashed)["path"]) == ["fault", "main"]
    snapshot = old.snapshot()
    living.communicate()
    for pid in gone, living.pid:
        assert_worked(snapshot, pid)


def test_its_client_drives_this_daemon_and_reads_its_snapshots(release, start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    daemon.programs = release
    pid = finish(build(scratch), "fault")
    crash = triggered(daemon, pid)
    assert "died of SIGSEGV in fault" in daemon.ctl("show", "latest").stdout
    daemon.ctl("get", crash["id"], "-o", scratch / "new.itrace")
    assert crash_stack(release / "itracectl", scratch / "new.itrace") == ["fault", "main"]
    assert_worked(daemon.snapshot(f"pid={pid}"), pid)
    daemon.ctl("pause")
    assert daemon.status()["state"] == "paused"
    daemon.ctl("resume")
    daemon.ctl("delete", crash["id"])
    assert len(daemon.snapshots()) == 1
