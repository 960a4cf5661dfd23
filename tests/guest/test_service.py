"""The service on a machine that changes: systemd, hotplug, sleep, and other users of PT."""

import json
import re

import pytest

from vm.service import PT_EVENTS, event_ids, loss_reasons, source
from vm.workloads import fib_calls

PERF_RECORD = "perf record -q -B -N --no-bpf-event -e intel_pt//u -o /tmp/lent.data"
CPU1 = "/sys/devices/system/cpu/cpu1/online"


def traced_cpus(status):
    return {ring.get("cpu", 0) for ring in source(status, "pt").get("rings", [])
            if ring["state"] == "armed"}


def assert_traces(itraced, fib, cpu=1):
    marker = fib(10, f"taskset -c {cpu}")
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert snapshot.calls(marker)["fib"] == fib_calls(10)
    return snapshot


@pytest.mark.essential
def test_stop_frees_every_ring(guest, itraced):
    itraced.start()
    assert guest.run(f"cat {PT_EVENTS}").stdout == "2\n"
    guest.run("systemctl stop itraced")
    guest.wait_until("! grep -qs perf_event /proc/[0-9]*/maps && ! pidof itraced itraced-keeper")
    guest.wait_until(f"[ $(cat {PT_EVENTS}) = 0 ]")


def test_the_units_are_sound_and_the_keeper_is_small(guest, itraced):
    status = itraced.start()
    assert guest.run("systemctl show -P StatusText itraced").stdout.strip()
    security = guest.run("systemd-analyze security itraced").stdout
    assert float(re.search(r"Overall exposure level.*: ([\d.]+)", security)[1]) <= 4.0
    memory = guest.run(f"cat /proc/{status['keeper_pid']}/status").stdout
    assert int(re.search(r"RssAnon:\s+(\d+) kB", memory)[1]) < 1024


def test_a_client_starts_the_daemon_through_its_socket(guest, itraced):
    guest.run("systemctl start itraced.socket; ! systemctl -q is-active itraced")
    assert itraced.status()["state"] == "recording"


@pytest.mark.parametrize("daemon", ["running", "down"])
def test_a_cpu_is_traced_again_after_going_offline(guest, itraced, fib, daemon):
    before = event_ids(itraced.start())
    if daemon == "down":
        itraced.kill()
    guest.run(f"echo 0 >{CPU1}")
    try:
        if daemon == "running":
            itraced.await_status(lambda status: traced_cpus(status) == {0}, "CPU 1 to be dropped")
    finally:
        guest.run(f"echo 1 >{CPU1}")
    if daemon == "down":
        itraced.revive()
    status = itraced.await_status(
        lambda now: traced_cpus(now) == {0, 1} and event_ids(now)["pt", 1] != before["pt", 1],
        "CPU 1 to be reopened")
    assert event_ids(status)["pt", 0] == before["pt", 0]

    snapshot = assert_traces(itraced, fib)
    for report in (status, snapshot.manifest):
        assert any(loss.get("cpu") == 1 and loss["reason"] in ("cpu_offline", "stalled")
                   for loss in report["losses"])


@pytest.mark.essential
def test_a_cpu_that_appears_is_traced(guest, itraced, fib):
    guest.run(f"echo 0 >{CPU1}")
    try:
        assert traced_cpus(itraced.start()) == {0}
    finally:
        guest.run(f"echo 1 >{CPU1}")
    itraced.await_status(lambda status: traced_cpus(status) == {0, 1}, "CPU 1 to be opened")
    assert_traces(itraced, fib)


def test_rings_are_closed_for_suspend_and_reopened_after_it(guest, itraced, fib):
    """logind does all that it would; only the step that stops the machine is replaced."""
    guest.write("/run/systemd/system/systemd-suspend.service.d/test.conf",
                f"[Service]\nExecStart=\nExecStart=/bin/cp {PT_EVENTS} /run/events-in-sleep\n")
    guest.run("systemctl daemon-reload")
    itraced.start()
    guest.wait_until("systemd-inhibit --list | grep -i itrace")
    guest.run("systemctl suspend")
    guest.wait_until("[ -s /run/events-in-sleep ]")
    assert guest.run("cat /run/events-in-sleep").stdout == "0\n"
    assert "suspend" in loss_reasons(itraced.await_pt("recording"))
    assert "suspend" in loss_reasons(assert_traces(itraced, fib).manifest)


@pytest.mark.essential
def test_lend_frees_pt_for_one_command(guest, itraced, fib):
    before = event_ids(itraced.start())
    assert "busy" in guest.run(f"{PERF_RECORD} true", check=False).stderr
    itraced.ctl(f"lend -- {PERF_RECORD} /opt/workloads/fib 10")
    assert "TIP.PGE" in guest.run("perf report -D -i /tmp/lent.data | grep -m1 TIP.PGE || :").stdout

    after = event_ids(itraced.await_pt("recording"))
    assert after["sampling", 0] == before["sampling", 0]
    assert "lent" in loss_reasons(assert_traces(itraced, fib).manifest)
    assert itraced.ctl("lend -- sh -c 'exit 7'", check=False).returncode == 7


def test_pt_comes_back_when_the_borrower_is_killed(guest, itraced, fib):
    itraced.start()
    guest.run("systemd-run -q -u borrower itracectl lend -- sleep 1000")
    try:
        itraced.await_pt("lent")
        guest.wait_until(f"[ $(cat {PT_EVENTS}) = 0 ]")
    finally:
        guest.run("systemctl kill --signal=KILL borrower")
    itraced.await_pt("recording")
    assert_traces(itraced, fib)


def test_busy_pt_is_reported_and_taken_once_it_is_free(guest, itraced, fib):
    guest.run(f"systemd-run -q -u holder {PERF_RECORD} -a")
    try:
        guest.wait_until(f"[ $(cat {PT_EVENTS}) = 2 ]")
        status = itraced.start()
        assert source(status, "pt")["state"] == "busy" and source(status, "pt")["detail"]
        assert source(status, "sampling")["state"] == "recording"
        assert "busy" in itraced.ctl("doctor", check=False).stdout.lower()
    finally:
        guest.run("systemctl stop holder")
    itraced.await_pt("recording")
    assert_traces(itraced, fib)


def test_pause_keeps_history_and_records_nothing_even_across_a_restart(guest, itraced, fib):
    itraced.start()
    before = fib(10)
    itraced.ctl("pause")
    during = [fib(10)]
    guest.run("systemctl restart itraced")
    assert itraced.status()["state"] == "paused"
    during.append(fib(10))
    itraced.ctl("resume")

    snapshot = assert_traces(itraced, fib)
    assert snapshot.calls(before)["fib"] == fib_calls(10)
    assert [snapshot.of(pid) for pid in during] == [[], []]
    assert "paused" in loss_reasons(snapshot.manifest)


def test_the_self_test_passes_only_if_its_program_was_traced(guest, itraced):
    def self_test(environment):
        result = guest.run(f"{environment} itracectl --json doctor --self-test", check=False)
        checks = {check["name"]: check["result"] for check in json.loads(result.stdout)["checks"]}
        return result.returncode, [checks[f"self-test {name}"]
                                   for name in ("pt", "sampling", "scheduler")]

    itraced.start()
    stepped = "LD_PRELOAD=/opt/workloads/libstepped.so STEPPED_ONLY=itraced-selftest"
    assert self_test(stepped) == (0, ["ok", "ok", "ok"])
    assert self_test("") == (1, ["failed", "ok", "ok"])


def test_recording_is_on_after_a_reboot(guest, itraced, fib):
    guest.run("systemctl enable --now itraced")
    try:
        before = itraced.json("snapshot")
        guest.reboot()
        guest.run("systemctl -q is-active itraced")
        snapshot = assert_traces(itraced, fib)
        assert snapshot.manifest["host"]["boot_id"] != before["host"]["boot_id"]
        assert before["id"] in [entry["id"] for entry in itraced.snapshots()]
    finally:
        guest.run("systemctl disable itraced")


def test_the_courier_works_inside_the_unit(guest, itraced):
    itraced.start("""[notify.page]
        exec = ["/bin/sh", "-c", "logger -t page $(id -un) $(jq -r .headline)"]""")
    guest.run("/opt/workloads/crasher", check=False)
    guest.wait_until("journalctl -t page -o cat | grep '^itraced-courier crasher .* died of'")
