"""Crashes and other triggers, without Intel PT."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import awkward
from cgroups import cgroup_root
from harness import BIN, ptrace, run, wait_for
from subjects import assert_worked, build, finish, launch, samples, triggered, triggered_pids


@pytest.fixture
def program(scratch):
    return build(scratch)


def only(program, extra=""):
    """Keeps other programs' crashes on this machine out of a test."""
    return f'[trigger.crash]\nmatch = ["exe={program.parent}/*"]\nrate = "100/min"\n{extra}'


def trigger_stack(snapshot):
    (sample,) = [sample for sample in samples(snapshot, snapshot["trigger"]["pid"])
                 if sample.event == "trigger"]
    return sample.stack


def counts(daemon, name):
    (trigger,) = [entry for entry in daemon.status()["triggers"] if entry["name"] == name]
    return int(trigger["fired"]), int(trigger["suppressed"])


def test_three_crashes_in_a_row_on_each_cpu(start_daemon, program):
    daemon = start_daemon(only(program))
    for cpu in sorted(os.sched_getaffinity(0))[:2] * 3:
        pid = finish(program, "fault", "", "two words", cpu=cpu, user=54321)
        snapshot = triggered(daemon, pid)
        trigger = snapshot["trigger"]
        assert (trigger["kind"], trigger["signal"], trigger["tid"]) == ("crash", 11, pid)
        assert (trigger["exe"], trigger["uid"], trigger["cpu"]) == (str(program), 54321, cpu)
        assert trigger["command_line"] == [str(program), "fault", "", "two words"]
        assert trigger["frozen"] and trigger["registers"]["ax"] == "0"
        assert trigger_stack(snapshot)[:2] == ["fault", "main"]
        assert_worked(snapshot, pid)


def test_only_signals_that_dump_core_fire(start_daemon, program):
    daemon = start_daemon(only(program))
    for harmless in (signal.SIGKILL, signal.SIGTERM):
        finish(program, "signal", int(harmless))
    finish(program, "recover")
    fatal = [finish(program, "signal", int(number))
             for number in (signal.SIGABRT, signal.SIGBUS, signal.SIGSYS)]
    fatal.append(finish(program, "raise-again"))
    triggered(daemon, fatal[-1])
    assert triggered_pids(daemon) == fatal


def test_a_set_user_id_program_keeps_its_identity(start_daemon, program):
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary folder is mounted nosuid")
    os.chown(program, 54322, -1)
    program.chmod(0o4755)
    daemon = start_daemon(only(program, '[privacy]\ndump_anyway = ["comm=subject"]'))
    snapshot = triggered(daemon, finish(program, "fault", user=54321))
    assert (snapshot["trigger"]["comm"], snapshot["trigger"]["uid"]) == ("subject", 54322)
    assert_worked(snapshot, snapshot["trigger"]["pid"])


def test_a_thread_in_a_pid_namespace(start_daemon, program):
    daemon = start_daemon(only(program))
    finish("unshare", "--pid", "--fork", "sh", "-c", f"{program} thread-fault; true")
    (entry,) = wait_for(daemon.snapshots, "the crash")
    snapshot = daemon.json("info", entry["id"])
    trigger = snapshot["trigger"]
    assert trigger["namespace_pid"] == 2 and 2 < trigger["pid"] != trigger["tid"]
    assert trigger_stack(snapshot)[:2] == ["fault", "fault_in_thread"]


def test_a_handled_trigger_fires_once_at_first_delivery(start_daemon, program):
    daemon = start_daemon(only(program))
    daemon.ctl("trigger", "add", "early", "on=crash", "handled=true", f"match=exe={program}")
    pids = [finish(program, "recover"), finish(program, "raise-again")]
    for pid in pids:
        snapshot = triggered(daemon, pid)
        assert snapshot["trigger"]["handled"] and snapshot["trigger"]["name"] == "early"
        assert trigger_stack(snapshot)[:2] == ["fault", "main"]
    daemon.ctl("trigger", "remove", "early")
    finish(program, "recover")
    assert triggered_pids(daemon) == pids


def test_a_crash_while_the_daemon_is_down_stays_frozen(start_daemon, program):
    daemon = start_daemon(only(program, '[sampling]\nbuffer_per_cpu = "512K"\n'))
    daemon.kill()
    pid = finish(program, "fault", cpu=0)
    for _ in range(5):  # Four times what the ring holds.
        finish(program, "exit", cpu=0)
    assert_worked(triggered(daemon.start(), pid), pid)
    pid = finish(program, "fault", cpu=0)
    assert_worked(triggered(daemon, pid), pid)


def test_a_suppressed_trigger_is_counted_and_copies_nothing(start_daemon, program, scratch):
    other = build(scratch, "other")
    daemon = start_daemon(only(program).replace("100/min", "1/h"))
    first = finish(program, "fault", cpu=0)
    triggered(daemon, first)
    for _ in range(3):
        finish(program, "fault", cpu=0)
    wait_for(lambda: counts(daemon, "crash") == (1, 3), "the count")
    assert daemon.status()["counters"]["ring_copies"] == "1"
    pid = finish(other, "fault", cpu=0)
    assert_worked(triggered(daemon, pid), pid)


def test_the_scope_is_the_process_or_its_cgroup(start_daemon, program, scratch):
    container = os.urandom(32).hex()
    cgroup = cgroup_root() / f"docker-{container}.scope"
    daemon = start_daemon(only(program))
    cgroup.mkdir()
    try:
        def inside(how):
            return finish("sh", "-c", f"echo $$ > {cgroup}/cgroup.procs; exec {program} {how}")

        neighbour = inside("exit")
        finish(program, "exit")
        crasher = inside("fault")
        snapshot = triggered(daemon, crasher)
        daemon.reload(only(program, 'scope = "process"'))
        second = inside("fault")
        narrow = triggered(daemon, second)
    finally:
        cgroup.rmdir()
    assert snapshot["trigger"]["container_id"] == container
    assert container not in snapshot["service"]
    assert {sample.pid for sample in samples(snapshot)} == {neighbour, crasher}
    assert {sample.pid for sample in samples(narrow)} == {second}


def test_a_hostile_name_stays_text(start_daemon, program):
    daemon = start_daemon(only(program))
    pid = finish(program, "rename", os.fsdecode(b"\x1b[2J\n\xff/.."), "fault")
    snapshot = triggered(daemon, pid)
    assert snapshot["trigger"]["comm"] == "\x1b[2J\n\\xff/.."
    for text in (daemon.log(), *(daemon.ctl(*words).stdout for words in (
            ["list"], ["info", "latest"], ["show", "latest"]))):
        assert "\x1b" not in text


needs_uprobes = pytest.mark.skipif(not Path("/sys/bus/event_source/devices/uprobe").exists(),
                                   reason="this kernel has no uprobes")


@needs_uprobes
def test_helpers_are_started_without_a_copy_of_the_daemon(start_daemon, program, scratch):
    """Such a copy holds up the threads that stop traces and open short programs."""
    shares_memory, is_thread = 0x100, 0x10000
    data = scratch / "perf.data"
    with awkward.ready("perf", "record", "-aNBq", "-e", "task:task_newtask", "-o", data, "--",
                       "sh", "-c", "echo ready; cat") as perf:
        daemon = start_daemon(only(program, f'[trigger.entry]\non = "function"\n'
                                            f'binary = "{program}"\nfunction = "probed"\n'))
        wait_for(lambda: not any(each["problem"] for each in daemon.status()["triggers"]), "probes")
        perf.communicate()
    text = run("perf", "script", "-i", data, "-F", "pid,trace").stdout
    flags = [int(each, 16) for each in
             re.findall(rf"^ *{daemon.process.pid} .*clone_flags=(\w+)", text, re.MULTILINE)]
    processes = [each for each in flags if not each & is_thread]
    # At least the keeper and the reader of symbols.
    assert len(processes) >= 2 and all(each & shares_memory for each in processes)


@needs_uprobes
def test_a_function_trigger_from_the_config_survives_a_flood(start_daemon, program):
    daemon = start_daemon(only(program, f'[trigger.entry]\non = "function"\nbinary = "{program}"\n'
                                        'function = "probed"\nrate = "1/h"\n'))
    wait_for(lambda: not any(entry["problem"] for entry in daemon.status()["triggers"]), "probes")
    pid = finish(program, "probe", 50_000)
    snapshot = triggered(daemon, pid)
    assert (snapshot["trigger"]["kind"], snapshot["trigger"]["reason"]) == ("function", "probed")
    assert trigger_stack(snapshot)[:2] == ["probed", "main"]
    wait_for(lambda: counts(daemon, "entry") == (1, 49_999), "every hit to be counted")


@needs_uprobes
def test_another_programs_calls_do_not_hide_one_that_matches(start_daemon, program):
    daemon = start_daemon(only(program))
    daemon.ctl("trigger", "add", "entry", f"binary={program}", "function=probed",
               "match=comm=wanted")
    (wanted := program.with_name("wanted")).symlink_to(program)
    finish(program, "call")
    time.sleep(0.03)
    pid = finish(wanted, "call")
    assert triggered(daemon, pid)["trigger"]["reason"] == "probed"


@needs_uprobes
def test_a_replaced_binary_is_never_probed_at_the_old_offsets(start_daemon, program, scratch):
    def offset_in(binary):
        return run(BIN / "itracectl", "trigger", "resolve", binary, "probed").stdout.strip()

    def problem(name):
        return {entry["name"]: entry["problem"] for entry in daemon.status()["triggers"]}[name]

    upgrade = build(scratch, "upgrade", flags=["-O0"])
    assert offset_in(upgrade) != offset_in(program)
    daemon = start_daemon(only(program))
    daemon.ctl("trigger", "add", "named", f"binary={program}", "function=probed", "rate=100/min")
    daemon.ctl("trigger", "add", "placed", f"binary={program}", f"offset={offset_in(program)}")
    upgrade.replace(program)
    wait_for(lambda: "has changed" in problem("placed"), "the change to be noticed")
    daemon.reload(only(program))
    wait_for(lambda: "being attached" not in problem("placed"), "the reload's attempt to attach")
    wait_for(lambda: finish(program, "call") and counts(daemon, "named")[0], "a new probe")
    snapshot = daemon.json("info", wait_for(daemon.snapshots, "its snapshot")[0]["id"])
    assert trigger_stack(snapshot)[:2] == ["probed", "main"]
    assert "has changed" in problem("placed") and counts(daemon, "placed") == (0, 0)


@contextmanager
def held_before_its_exit(*command):
    """Gives the pid of a program that has died. As in a long core dump, its exit is yet to come."""
    trace_exit, exit_event = 0x40, 6
    process = launch("sh", "-c", 'read -r go; exec "$@"', "sh", *command, stdin=subprocess.PIPE)
    ptrace("seize", process.pid, trace_exit)
    process.stdin.close()
    while (status := os.waitpid(process.pid, 0)[1]) >> 16 != exit_event:
        ptrace("continue", process.pid, os.WSTOPSIG(status))
    try:
        yield process.pid
    finally:
        ptrace("continue", process.pid)
        process.wait(300)


def test_without_the_tracepoint_process_events_stand_in(start_daemon, program):
    hide = ("for m in /sys/kernel/tracing /sys/kernel/debug; do umount -R $m 2>/dev/null; done; "
            'exec setpriv --bounding-set -sys_admin "$@"')
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2:
        pytest.skip("recording here needs CAP_SYS_ADMIN, which can mount tracefs")
    daemon = start_daemon(only(program), ["unshare", "--mount", "sh", "-c", hide, "sh"])
    status = daemon.status()
    if status["crash_detection"] == "hook":
        pytest.skip(status["crash_detection_detail"])
    assert status["crash_detection"] == "connector"
    assert "tracefs" in status["crash_detection_detail"]
    finish(program, "signal", int(signal.SIGKILL))
    pid = finish(program, "fault")
    snapshot = triggered(daemon, pid)
    assert snapshot["trigger"]["signal"] == 11 and triggered_pids(daemon) == [pid]
    assert_worked(snapshot, pid)
    assert triggered(daemon, finish(program, "large-fault"))["trigger"]["signal"] == 11
    with held_before_its_exit(program, "fault") as pid:
        assert triggered(daemon, pid)["trigger"]["signal"] == 11


def test_a_clean_stop_finishes_a_crash_snapshot(start_daemon, program):
    daemon = start_daemon(only(program))
    daemon.process.send_signal(signal.SIGSTOP)
    pid = finish(program, "fault")
    daemon.stop()
    assert_worked(triggered(daemon.start(), pid), pid)
