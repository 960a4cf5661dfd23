"""Crashes and other triggers, caught by the installed service."""

import json

import pytest

from vm.service import source
from vm.workloads import Crash, fib_calls

MESSAGE_ID = "7c1f5a0e9b6d4c38a2e47d90b3f1c6a5"
SMALL_RINGS = """[pt]
buffer_per_cpu = "32K"
[scheduler]
buffer_per_cpu = "32K"
[trigger.crash]
rate = "100/min"
"""


@pytest.fixture
def crash(guest):
    """crash(mode) runs the crasher, with no core unless `prefix` allows one."""
    def run(mode="", prefix="prlimit --core=0"):
        return Crash.parse(guest.run(f"{prefix} /opt/workloads/crasher {mode}", check=False).stdout)
    return run


@pytest.fixture
def core_pattern(guest):
    """core_pattern(text) sets it for one test. `text` is expanded by the guest's shell."""
    guest.run("cat /proc/sys/kernel/core_pattern >/run/core_pattern")
    yield lambda text: guest.run(f'echo "{text}" >/proc/sys/kernel/core_pattern')
    guest.run("cat /run/core_pattern >/proc/sys/kernel/core_pattern")


def assert_ends_at_the_fault(snapshot, crashed):
    # The CPU's trace may begin with other services, whose code is left out, or with threads whose
    # switch records are gone. Errors there are expected.
    assert [error for error in snapshot.errors if f" pid {crashed.pid} " in error] == []
    assert (snapshot.trigger["kind"], snapshot.trigger["signal"]) == ("crash", 11)
    assert snapshot.trigger["tid"] == crashed.tid
    assert int(snapshot.trigger["registers"]["ip"]) == crashed.address
    last = snapshot.last_branch(crashed.tid)
    assert (last.kind, last.address) == ("tr end async", crashed.address)
    assert any((branch.kind, branch.symbol) == ("return", "clear_pointer")
               for branch in snapshot.of(crashed.pid))


def flood(guest, cpu):
    """Writes some 200 KB of trace and 4 MB of switch records on one CPU."""
    guest.run(f"""taskset -c {cpu} /opt/workloads/threads 100
        UNSTEPPED=1 taskset -c {cpu} /opt/workloads/threads 10000""")


def test_the_kernel_freezes_a_crash_for_a_stopped_daemon(guest, itraced, crash, core_pattern):
    core_pattern("core")
    itraced.start(SMALL_RINGS)
    for restarted in (False, True):
        if restarted:
            itraced.kill()
            itraced.revive()
        for cpu in (0, 0, 0, 1, 1, 1):
            itraced.signal("STOP")
            try:
                crashed = crash(prefix=f"prlimit --core=0 taskset -c {cpu}")
                flood(guest, cpu)
            finally:
                itraced.signal("CONT")
            snapshot = itraced.await_triggered(crashed.pid)
            assert snapshot.trigger["frozen"] and snapshot.trigger["cpu"] == cpu
            assert_ends_at_the_fault(snapshot, crashed)
            assert [b for b in snapshot.branches if b.cpu == cpu][-1].address == crashed.address
    assert len(itraced.snapshots()) == 12


@pytest.mark.essential
def test_a_crash_stays_frozen_while_the_daemon_is_down(guest, itraced, crash, core_pattern):
    core_pattern("core")
    itraced.start(SMALL_RINGS)
    itraced.kill()
    crashed = crash("thread", "prlimit --core=0 taskset -c 1")
    flood(guest, 1)
    itraced.revive()
    assert crashed.tid != crashed.pid
    assert_ends_at_the_fault(itraced.await_triggered(crashed.pid), crashed)

    again = crash(prefix="prlimit --core=0 taskset -c 1")
    assert_ends_at_the_fault(itraced.await_triggered(again.pid), again)


def test_a_crash_in_a_container_names_both_pids(itraced, crash):
    itraced.start()
    container = "0123456789abcdef" * 4
    inner = crash(prefix=f"systemd-run -q --scope -u docker-{container} "
                         "unshare --pid --fork --mount-proc sh -c '\"$0\"; true'")
    snapshot = itraced.await_listed()
    trigger = snapshot.trigger
    assert trigger["namespace_pid"] == inner.pid != trigger["pid"]
    assert trigger["container_id"] == container
    assert trigger["exe"] == "/opt/workloads/crasher"
    assert_ends_at_the_fault(snapshot, Crash(trigger["pid"], trigger["pid"], inner.address))


def test_a_handled_fault_and_a_plain_kill_fire_nothing(guest, itraced, crash):
    itraced.start()
    crash("recover")
    guest.run("sleep 100 & sleep 0.2; kill -9 $!; wait || :")
    fatal = crash()
    itraced.await_triggered(fatal.pid)
    assert [entry["trigger"]["pid"] for entry in itraced.snapshots()] == [fatal.pid]


@pytest.mark.essential
def test_a_handler_that_exits_is_a_crash_with_the_stack_of_its_fault(itraced, crash):
    itraced.start()
    crashed = crash("hide")
    trigger = itraced.await_triggered(crashed.pid).trigger
    assert (trigger["signal"], trigger["exit_status"]) == (11, 70)
    frames = itraced.json("show latest")["stack"]["frames"]
    assert int(frames[0]["address"]) == crashed.address
    assert [frame["function"] for frame in frames[:3]] == ["use_pointer", "handle_request", "main"]


def test_a_crash_has_its_last_lines_in_the_journal(guest, itraced):
    itraced.start()
    guest.run("""systemd-run -q -G --wait -p LimitCORE=0 \\
        sh -c 'echo lost the lease >&2; kill -ABRT $$$$'""", check=False)
    itraced.await_listed()
    assert itraced.json("show latest")["log"] == ["lost the lease"]


def test_the_last_lines_wait_for_a_journal_that_is_behind(guest, itraced):
    itraced.start()
    guest.run("""export JOURNALD=$(systemctl show -P MainPID systemd-journald)
        ulimit -c 0
        systemd-cat bash -c 'kill -STOP $JOURNALD; echo lost the lease
            { sleep 0.5; kill -CONT $JOURNALD; } & kill -ABRT $$'""", check=False)
    itraced.await_listed()
    assert itraced.json("show latest")["log"] == ["lost the lease"]


def test_handled_true_fires_before_the_handler_overwrites_the_history(itraced, crash):
    itraced.start(SMALL_RINGS + 'handled = true\nmatch = ["comm=crasher"]\n')
    itraced.signal("STOP")
    try:
        crashed = crash("hide", "taskset -c 1")
    finally:
        itraced.signal("CONT")
    snapshot = itraced.await_triggered(crashed.pid)
    assert snapshot.trigger["handled"]
    assert_ends_at_the_fault(snapshot, crashed)


def test_a_suppressed_crash_re_arms_the_freeze(itraced, crash):
    itraced.start('[trigger.crash]\nrate = "1/h"\n')
    itraced.await_triggered(crash(prefix="taskset -c 1").pid)
    crash(prefix="taskset -c 1")
    itraced.await_status(
        lambda status: any(int(trigger.get("suppressed", 0)) for trigger in status["triggers"])
        and all(ring["state"] == "armed" for ring in source(status, "pt")["rings"]), "re-arming")
    other = crash(prefix="systemd-run -q --scope -u other taskset -c 1")
    assert_ends_at_the_fault(itraced.await_triggered(other.pid), other)
    assert len(itraced.snapshots()) == 2


@pytest.mark.essential
def test_an_oom_kill_fires_the_oom_trigger(guest, itraced):
    itraced.start()
    victim = guest.run("""systemd-run -q --scope -u hog -p MemoryMax=16M \\
        sh -c 'echo $$; exec tail /dev/zero'""", check=False)
    trigger = itraced.await_triggered(int(victim.stdout)).trigger
    assert (trigger["kind"], trigger["comm"], trigger["unit"]) == ("oom", "tail", "hog.scope")
    oom = trigger["out_of_memory"]
    assert (oom["cgroup"], int(oom["limit_bytes"])) == ("/system.slice/hog.scope", 16 << 20)
    assert int(oom["victim_resident_bytes"]) > 8 << 20
    assert "hog.scope reached its limit of 16" in itraced.ctl("show latest").stdout
    assert len(itraced.snapshots()) == 1


def test_an_oom_victims_threads_have_their_kernel_stacks(guest, itraced):
    itraced.start()
    victim = guest.run("""systemd-run -q --scope -u hog3 -p MemoryMax=16M -p MemorySwapMax=0 \\
        sh -c 'echo $$; exec /opt/workloads/hog'""", check=False)
    snapshot = itraced.await_triggered(int(victim.stdout)).manifest["id"]
    sleeper = itraced.json(f"show --full {snapshot}")["other_threads"][0]
    names = [frame["function"] for frame in sleeper["stack"]["frames"]]
    assert "nap" in names, names
    # Before the sleep's own frames comes at most the trampoline of the program on `schedule`.
    assert all(name == "[kernel]" or name.startswith("bpf_") or "sleep" in name
               for name in names[:names.index("__x64_sys_clock_nanosleep")])


def test_another_tools_bpf_program_hides_no_crash_or_oom_kill(guest, itraced, crash):
    itraced.start()
    guest.run("""for event in signal/signal_deliver oom/mark_victim; do
          /opt/workloads/deafen $(cat /sys/kernel/tracing/events/$event/id) >>/tmp/deaf 2>&1 &
          echo $! >>/tmp/deafeners
        done""")
    try:
        guest.wait_until("[ $(grep -c attached /tmp/deaf) = 2 ]")
        status = itraced.status()
        crashed = crash()
        victim = guest.run("""systemd-run -q --scope -u hog2 -p MemoryMax=16M \\
            sh -c 'echo $$; exec tail /dev/zero'""", check=False)
    finally:
        guest.run("kill $(cat /tmp/deafeners); rm /tmp/deaf /tmp/deafeners")
    assert status["crash_detection"] == "notice" and "BPF" in status["crash_detection_detail"]
    snapshot = itraced.await_triggered(crashed.pid)
    assert not snapshot.trigger.get("frozen")
    assert_ends_at_the_fault(snapshot, crashed)
    assert itraced.await_triggered(int(victim.stdout)).trigger["kind"] == "oom"
    itraced.await_status(lambda status: status["crash_detection"] == "freeze", "the freeze")


@pytest.mark.essential
def test_the_hook_and_systemd_coredump_each_show_a_crash_once(guest, itraced, crash, core_pattern):
    assert guest.run("cat /proc/sys/kernel/core_pattern").stdout.split()[0].endswith("-coredump")
    itraced.start()
    core_pattern("$(itrace-crash-hook --print-pattern)")

    def assert_core_is_whole(pid):
        guest.wait_until(f"coredumpctl list {pid}")
        (entry,) = json.loads(guest.run(f"coredumpctl --json=short list {pid}").stdout)
        assert (entry["sig"], entry["corefile"]) == (11, "present")
        assert "use_pointer" in guest.run(f"coredumpctl info {pid}").stdout

    crashed = crash(prefix="prlimit --core=unlimited")
    snapshot = itraced.await_triggered(crashed.pid)
    assert_ends_at_the_fault(snapshot, crashed)
    assert_core_is_whole(crashed.pid)
    assert len(itraced.snapshots()) == 1
    assert "coredumpctl" in itraced.ctl("info latest").stdout

    entries = guest.run(f"journalctl --sync; journalctl -o json MESSAGE_ID={MESSAGE_ID}").stdout
    assert sum(snapshot.manifest["id"] in line for line in entries.splitlines()) == 1

    itraced.signal("STOP")
    try:
        hung = crash(prefix="prlimit --core=unlimited")
        assert_core_is_whole(hung.pid)
    finally:
        itraced.signal("CONT")
    itraced.await_triggered(hung.pid)
    assert len(itraced.snapshots()) == 2


def test_on_failure_takes_a_snapshot_of_the_failed_unit(guest, itraced):
    itraced.start()
    guest.write("/run/systemd/system/fails.service", """[Unit]
OnFailure=itrace-snapshot@%n.service
[Service]
ExecStart=/bin/sh -c '/opt/workloads/fib 17 >/run/fails.out; exit 1'
""")
    guest.run("systemctl start fails")
    snapshot = itraced.await_listed()
    assert "fails.service" in snapshot.trigger["reason"]
    pid = int(guest.run("cat /run/fails.out").stdout.split()[0])
    assert snapshot.calls(pid)["fib"] == fib_calls(17)


def test_a_function_trigger_saves_the_trace_that_led_to_the_call(guest, itraced):
    """The program is in /tmp, of which the unit has a private copy."""
    itraced.start()
    guest.run("cp /opt/workloads/{gauntlet,libplugin.so} /tmp")
    itraced.ctl("trigger add probe on=function binary=/tmp/gauntlet function=after_longjmp")
    pid = int(guest.run("/tmp/gauntlet").stdout)
    snapshot = itraced.await_triggered(pid)
    assert (snapshot.trigger["kind"], snapshot.trigger["name"]) == ("function", "probe")
    assert snapshot.calls(pid)["jump_from"] == 4


@pytest.mark.parametrize("suid_dumpable", [0, 2])
@pytest.mark.essential
def test_a_setuid_crash_is_saved_as_the_kernel_would_dump_it(guest, itraced, crash, suid_dumpable):
    setting = "/proc/sys/fs/suid_dumpable"
    before = guest.run(f"cat {setting}").stdout.strip()
    status = itraced.start()
    assert not status.get("warnings")
    guest.run(f"""echo {suid_dumpable} >{setting}
        install -m 4755 -o daemon /opt/workloads/crasher /opt/setuid""")
    try:
        pid = Crash.parse(guest.run("prlimit --core=0 /opt/setuid", check=False).stdout).pid
        manifest = itraced.await_triggered(pid).manifest
    finally:
        guest.run(f"echo {before} >{setting}; rm /opt/setuid")
    ordinary = itraced.await_triggered(crash().pid).manifest

    def member_can_read(snapshot):
        member = "setpriv --reuid=nobody --regid=itrace --clear-groups"
        ways = [f"cat /var/lib/itraced/snapshots/{snapshot['id']}/perf.data",
                f"itracectl get {snapshot['id']} -o -"]
        return [guest.run(f"{member} {way} >/dev/null", check=False).returncode == 0
                for way in ways]

    assert member_can_read(ordinary) == [True, True] and "ax" in ordinary["trigger"]["registers"]
    for_root = suid_dumpable == 2
    assert ("ax" in manifest["trigger"]["registers"]) == for_root
    assert member_can_read(manifest) == [not for_root] * 2
