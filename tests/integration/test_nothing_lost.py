"""A crash is saved, with its names, however awkward the moment."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import awkward
import subjects
from awkward import CONFIG, functions, ready
from harness import SANITIZE, perf_script, run, wait_for
from subjects import finish, launch, proc_status, triggered


def test_near_keep_free_each_snapshot_replaces_the_last(start_daemon, scratch):
    state = scratch / "daemon0" / "state"
    mounted = ["unshare", "--mount", "sh", "-c",
               'mkdir "$0" && mount -t tmpfs -o size=1G none "$0" && exec "$@"', state]
    daemon = start_daemon('[store]\nkeep_free = "150M"\nmax_size = "1G"\n', mounted)
    disk = Path(f"/proc/{daemon.process.pid}/root{state}")
    with ready(awkward.build(scratch), "crowd", 2):
        time.sleep(2)
    daemon.ctl("pause")
    size = int(daemon.snapshot()["perf_data_bytes"])
    daemon.ctl("delete", "latest")
    run("fallocate", "-l", shutil.disk_usage(disk).free - (150 << 20) - size * 3 // 2,
        disk / "filler")
    for _ in range(14):
        latest = daemon.snapshot()["id"]
        assert latest in [snapshot["id"] for snapshot in daemon.snapshots()]
    assert shutil.disk_usage(disk).free >= 150 << 20


def test_a_snapshot_that_is_too_large_for_the_store_keeps_its_last_moments(start_daemon, scratch):
    config = CONFIG + "[sampling]\nfrequency = 2000\n[code]\nmax_file_size = 0\n"
    daemon = start_daemon(config)
    with ready(awkward.build(scratch), "crowd", 2):
        time.sleep(2)
        daemon.ctl("pause")
    whole = daemon.snapshot()
    times = perf_script(whole, "-G", "-F", "time").split()
    daemon.ctl("delete", "latest")
    room = int(daemon.status()["store"]["size_bytes"]) + int(whole["perf_data_bytes"]) // 2
    daemon.reload(config + f"[store]\nmax_size = {room}\n")
    short = daemon.snapshot()
    assert "no_room" in [loss["reason"] for loss in short["losses"]]
    kept = perf_script(short, "-G", "-F", "time").split()
    assert 0 < len(kept) < len(times) and kept == times[-len(kept):]


def test_when_others_fill_the_disk_crashes_are_saved_and_old_ones_stay(start_daemon, scratch):
    state = scratch / "daemon0" / "state"
    mounted = ["unshare", "--mount", "sh", "-c",
               'mkdir "$0" && mount -t tmpfs -o size=1G none "$0" && exec "$@"', state]
    daemon = start_daemon(CONFIG + '[store]\nkeep_free = "auto"\nmax_size = "1G"\n', mounted)
    disk = Path(f"/proc/{daemon.process.pid}/root{state}")
    with ready(awkward.build(scratch), "crowd", 2):
        time.sleep(2)
    earlier = [daemon.snapshot()["id"] for _ in range(12)]
    run("fallocate", "-l", shutil.disk_usage(disk).free - (170 << 20), disk / "filler")
    for number in range(3):
        program = subjects.build(scratch, f"new{number}", f"work{number}")
        crash = triggered(daemon, finish(program, "fault"))
        assert functions({"path": disk / "snapshots" / crash["id"]})[:2] == ["fault", "main"]
    assert set(earlier) <= {snapshot["id"] for snapshot in daemon.snapshots()}


def test_a_store_that_was_emptied_by_hand_recovers(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    program = subjects.build(scratch)
    triggered(daemon, finish(program, "fault"))
    wait_for(lambda: run("rm", "-rf", *daemon.state.iterdir(), check=False).returncode == 0,
             "the store to be emptied")
    crash = triggered(daemon, finish(program, "fault"))
    assert functions(crash)[:2] == ["fault", "main"] and "__libc_start_main" in functions(crash)
    assert not crash.get("missing_code")


def test_a_crash_outranks_the_code_of_idle_programs(start_daemon, scratch):
    daemon = start_daemon(CONFIG + '[store]\nmax_size = "64M"\n')
    plain = awkward.build(scratch).read_bytes()

    def padded(name, size):
        (scratch / name).write_bytes(plain + os.urandom(size))
        (scratch / name).chmod(0o755)
        return scratch / name

    with ExitStack() as idle:
        for number, size in enumerate([3 << 20] * 11 + [200 << 10] * 20):
            idle.enter_context(ready(padded(f"idle{number}", size), "nap"))
        with ready(padded("victim", 300 << 10), "nap") as victim:
            time.sleep(2)
            victim.communicate()
        assert functions(triggered(daemon, victim.pid))[:2] == ["fault", "main"]


def test_a_library_loaded_amid_jit_activity_is_remembered(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    plugin = subjects.build(scratch, "plugin.so", flags=["-shared", "-fPIC"])
    crash = triggered(daemon, finish(awkward.build(scratch), "plugin", plugin))
    frame = awkward.report(crash)["stack"]["frames"][0]
    assert (frame["function"], frame["module"]) == ("fault", str(plugin))


@pytest.mark.skipif(bool(SANITIZE), reason="a sanitizer has memory of its own")
def test_the_table_does_not_grow_with_what_jit_workers_compile(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    program = awkward.build(scratch)
    before = proc_status(daemon.process.pid, "RssAnon")
    with launch(program, "jit-workers", 100, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as jit:
        for _ in range(100):
            jit.stdout.readline()
        daemon.snapshot("--last", "1ms", "pid=1")
        grown = proc_status(daemon.process.pid, "RssAnon") - before
        jit.communicate()
    # In KiB. Keeping each of the 400,000 mappings would take 100 bytes or more.
    assert grown < 20_000


def test_a_process_whose_main_thread_has_ended_keeps_its_name_and_code(start_daemon, scratch):
    program = awkward.build(scratch)
    with ready(program, "orphan") as process:
        wait_for(lambda: not Path(f"/proc/{process.pid}/maps").read_text(), "its main thread's end")
        program.unlink()
        daemon = start_daemon(CONFIG)
        daemon.snapshot(f"pid={process.pid}")
        time.sleep(2)
        process.communicate()
    crash = triggered(daemon, process.pid)
    assert crash["trigger"]["comm"] == "awkward"
    assert functions(crash)[:2] == ["fault", "crash_when_told"]


def test_a_fatal_crash_soon_after_a_handled_fault_is_saved(start_daemon, scratch):
    daemon = start_daemon(CONFIG + "handled = true\n")
    with ready(awkward.build(scratch), "recover-then-abort") as process:
        triggered(daemon, process.pid)
        process.communicate()
    wait_for(lambda: len(daemon.snapshots()) == 2, "the second snapshot")
    assert [each["trigger"]["signal_name"] for each in daemon.snapshots()] == ["SIGSEGV", "SIGABRT"]


def test_the_threads_that_save_a_crash_outrank_a_crowd(start_daemon):
    daemon = start_daemon()
    daemon.snapshot("--last", "1ms")
    for pid in daemon.process.pid, daemon.status()["keeper_pid"]:
        assert os.getpriority(os.PRIO_PROCESS, pid) == -20
