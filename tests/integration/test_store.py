"""The store's limits, through the real daemon."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from harness import SANITIZE, compile_program, perf_script, run, wait_for

MIB = 1 << 20
# Whatever else runs on the machine then takes little of a small store.
LITTLE_CODE = '[code]\nmax_file_size = "100K"\nmax_total = "512K"\n'
# Nor do its crashes land there.
NO_CRASHES = "[trigger.crash]\nenabled = false\n"
QUIET = LITTLE_CODE + NO_CRASHES


def disk_usage(daemon):
    """At one moment, and with each hard-linked file counted once."""
    with daemon.frozen():
        return int(run("du", "-s", "-B1", daemon.state).stdout.split()[0])


def private_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def ids(daemon, *match):
    return [snapshot["id"] for snapshot in daemon.snapshots(*match)]


def crash(program, milliseconds=0):
    with subprocess.Popen([program, str(milliseconds), "crash"], cwd=program.parent) as process:
        return process.pid


def crashed_pids(daemon, program):
    return [each["trigger"]["pid"] for each in daemon.snapshots(f"exe={program}")]


def start_for_crashes(start_daemon, scratch, rate):
    looper = compile_program("marked.c", scratch / "looper")
    single = compile_program("marked.c", scratch / "single", "-DMARK=single_work")
    daemon = start_daemon(LITTLE_CODE + f"""
        [sampling]
        frequency = 99
        [store]
        max_size = "2M"
        [trigger.crash]
        match = ["exe={scratch}/*"]
        scope = "process"
        rate = "{rate}"
        """)
    return daemon, looper, single


@pytest.mark.parametrize("rate", ["3/min", "10000/min"])
def test_a_thousand_crashes_stay_in_bounds_and_spare_another_programs(start_daemon, scratch, rate):
    daemon, looper, single = start_for_crashes(start_daemon, scratch, rate)
    first = crash(looper)
    for count in range(1, 1000):
        crash(looper)
        time.sleep(0.01)
        if count == 500:
            victim = crash(single, 200)
    wait_for(lambda: crashed_pids(daemon, single) == [victim], "the single crash")
    assert "single_work" in perf_script(daemon.snapshots(f"exe={single}")[0])
    assert crashed_pids(daemon, looper)[0] == first
    assert disk_usage(daemon) <= 2 * MIB
    assert private_memory(daemon.process.pid) < 100 * MIB or SANITIZE


def test_a_loop_with_no_rate_limit_evicts_only_its_own(start_daemon, scratch):
    daemon, looper, single = start_for_crashes(start_daemon, scratch, "1000/s")

    def crash_and_wait(program):
        pid = crash(program, 50)
        wait_for(lambda: pid in crashed_pids(daemon, program), "the crash's snapshot")
        assert disk_usage(daemon) <= 2 * MIB
        return pid

    crashes = []
    while len(crashes) - len(crashed_pids(daemon, looper)) < 3:
        assert len(crashes) < 200, "nothing was evicted"
        crashes.append(crash_and_wait(looper))
    victim = crash_and_wait(single)
    crashes += [crash_and_wait(looper) for _ in range(10)]
    kept = crashed_pids(daemon, looper)
    assert (kept[0], kept[-1]) == (crashes[0], crashes[-1])
    assert crashed_pids(daemon, single) == [victim]


def test_a_lowered_limit_and_age_spare_only_what_is_pinned(start_daemon):
    daemon = start_daemon(QUIET)
    mine = f"pid={os.getpid()}"
    taken = [daemon.snapshot(mine)["id"] for _ in range(3)]
    daemon.ctl("pin", taken[1])
    daemon.reload(QUIET + '[store]\nmax_age = "1ms"')
    wait_for(lambda: not {taken[0], taken[2]} & set(ids(daemon)), "old snapshots to go")
    daemon.stop()
    daemon.drop_in.write_text(QUIET + '[store]\nmax_size = "64K"')
    daemon.start()
    refused = daemon.ctl("snapshot", check=False)
    assert refused.returncode == 1 and "max_size" in refused.stderr
    assert [(each["id"], each["pinned"]) for each in daemon.snapshots()] == [(taken[1], True)]


def on_small_disk(start_daemon, scratch, options):
    """A daemon whose state is on a tmpfs that only it sees, and our way into that."""
    state = scratch / "daemon0" / "state"
    script = f'mkdir {state} && mount -t tmpfs -o {options} tmpfs {state} && exec "$@"'
    daemon = start_daemon(QUIET + '[store]\nmax_size = "100%"\nkeep_free = "1M"\n',
                          prefix=["unshare", "-m", "sh", "-c", script, "sh"])
    return daemon, Path(f"/proc/{daemon.process.pid}/root{state}")


def test_a_full_disk_is_a_clear_error_and_recording_goes_on(start_daemon, scratch):
    daemon, state = on_small_disk(start_daemon, scratch, "size=64m")
    mine = f"pid={os.getpid()}"
    taken = [daemon.snapshot(mine)["id"]]
    daemon.ctl("pin", "latest")
    run("dd", "if=/dev/zero", f"of={state}/filler", "bs=1M", check=False)
    refused = daemon.ctl("snapshot", mine, check=False)
    assert refused.returncode == 1 and "keep_free" in refused.stderr
    assert os.listdir(state / "snapshots") == ids(daemon) == taken
    assert daemon.status()["state"] == "recording"
    daemon.ctl("snapshot", mine, "--reason", "a secret", check=False)
    (warning,) = daemon.status()["warnings"]
    assert "keep_free" in warning and "a secret" not in warning
    (state / "filler").unlink()
    taken.append(daemon.snapshot(mine)["id"])
    assert ids(daemon) == taken


def test_an_error_in_mid_write_leaves_nothing_behind(start_daemon, scratch):
    # The limits count bytes, so running out of inodes takes the writer by surprise.
    daemon, state = on_small_disk(start_daemon, scratch, "size=64m,nr_inodes=2000")
    daemon.reload(NO_CRASHES
                  + '[code]\nmax_file_size = 0\n[store]\nkeep_free = 0\nmax_size = "100%"')
    mine = f"pid={os.getpid()}"
    taken = daemon.snapshot(mine)["id"]
    (state / "filler").mkdir()
    for count in range(os.statvfs(state).f_ffree - 2):
        (state / "filler" / str(count)).touch()
    refused = daemon.ctl("snapshot", mine, check=False)
    assert refused.returncode == 1 and "No space left on device" in refused.stderr
    assert os.listdir(state / "incomplete") == [] and taken in ids(daemon)
    assert not any(each["damaged"] for each in daemon.snapshots())
    shutil.rmtree(state / "filler")
    assert daemon.snapshot(mine)["id"] in ids(daemon)


def test_a_damaged_snapshot_is_listed_and_hides_no_other(start_daemon):
    daemon = start_daemon(QUIET)
    cut, garbled, whole = (daemon.snapshot(f"pid={os.getpid()}") for _ in range(3))
    os.truncate(Path(cut["path"]) / "perf.data", 50)
    (Path(garbled["path"]) / "manifest.json").write_bytes(b"\xff\0{")
    for _ in range(2):
        damage = {each["id"]: each["damage"] for each in daemon.snapshots()}
        assert "perf.data has 50 bytes" in damage[cut["id"]]
        assert "manifest.json" in damage[garbled["id"]]
        assert damage[whole["id"]] == ""
        assert daemon.ctl("list").stdout.count("damaged") == 2
        daemon.kill()
        daemon.start()
    daemon.ctl("delete", garbled["id"])
    assert not Path(garbled["path"]).exists()


def test_stock_tar_reads_a_download_that_pinning_does_not_change(start_daemon, scratch):
    daemon = start_daemon(QUIET)
    snapshot = daemon.snapshot(f"pid={os.getpid()}")
    daemon.ctl("get", snapshot["id"], "-o", scratch / "a.itrace")
    daemon.ctl("pin", snapshot["id"])
    daemon.ctl("get", snapshot["id"], "-o", scratch / "b.itrace")
    assert (scratch / "a.itrace").read_bytes() == (scratch / "b.itrace").read_bytes()
    (scratch / "out").mkdir()
    assert run("tar", "-C", scratch / "out", "-xf", scratch / "a.itrace").stderr == ""
    run("diff", "-r", scratch / "out", snapshot["path"])
    assert json.loads((scratch / "out" / "manifest.json").read_text())["format_version"] == 1


def test_only_root_and_the_group_can_read_snapshots(start_daemon, scratch):
    groups = scratch / "group"
    groups.write_text("root:x:0:\nitrace:x:54321:\n")
    script = f'mount --bind {groups} /etc/group && umask 077 && exec "$@"'
    daemon = start_daemon(prefix=["unshare", "-m", "sh", "-c", script, "sh"])
    folder = daemon.snapshot(f"pid={os.getpid()}")["path"]
    read = ["find", folder, "-type", "f", "-exec", "cksum", "{}", "+"]
    nobody = {"user": 65534, "group": 65534, "cwd": "/"}
    assert run(*read, extra_groups=[54321], **nobody).stdout == run(*read).stdout
    assert run(*read, extra_groups=[], check=False, **nobody).stdout == ""
    assert run("rm", f"{folder}/perf.data", extra_groups=[54321], check=False, **nobody).returncode
