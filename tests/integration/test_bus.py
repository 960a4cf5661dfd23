"""The D-Bus API, on a private dbus-daemon that has the system bus's rules and our policy."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from api_support import (MEMBER, SMALL, STRANGER, archived_manifest, background,
                         with_itrace_group)
from harness import ROOT, run, wait_for

dbus = pytest.importorskip("dbus")
pytest.importorskip("gi")

NAME, PATH = "org.itrace.Recorder1", "/org/itrace/Recorder1"
BUS_CONFIG = """<busconfig>
  <listen>unix:path={socket}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/>
    <deny own="*"/>
    <deny send_type="method_call"/>
    <allow send_type="signal"/>
    <allow send_requested_reply="true" send_type="method_return"/>
    <allow send_requested_reply="true" send_type="error"/>
    <allow receive_type="*"/>
    <allow send_destination="org.freedesktop.DBus"/>
  </policy>
  <policy user="root">
    <allow own_prefix="org.freedesktop"/>
    <allow send_destination_prefix="org.freedesktop"/>
  </policy>
  <include>{policy}</include>
</busconfig>"""


class Bus:
    def __init__(self, folder):
        self.address = f"unix:path={folder / 'bus'}"
        self.config = folder / "bus.conf"
        self.config.write_text(BUS_CONFIG.format(socket=folder / "bus",
                                                 policy=ROOT / "systemd" / f"{NAME}.conf"))
        self.process = None

    def start(self):
        self.process = subprocess.Popen(
            ["dbus-daemon", "--nofork", "--print-address", f"--config-file={self.config}"],
            stdout=subprocess.PIPE)
        assert self.process.stdout.readline()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def command(self, verb, *words):
        return ["busctl", f"--address={self.address}", "--json=short", verb, NAME, PATH, NAME,
                *words]

    def call(self, *words, **user):
        return run(*self.command("call", *words), check=False, **user)

    def property(self, name):
        result = run(*self.command("get-property", name), check=False, **STRANGER)
        return result.stdout and json.loads(result.stdout)["data"]

    def await_daemon(self):
        wait_for(lambda: self.property("State") == "recording", "the daemon on the bus")

    def recorder(self):
        return dbus.Interface(dbus.bus.BusConnection(self.address).get_object(NAME, PATH), NAME)

    @contextmanager
    def service(self, kind):
        """Runs a stand-in, and gives a function that returns the next thing it reports."""
        with background("timeout", "120", sys.executable,
                        Path(__file__).with_name("bus_services.py"), self.address, kind) as process:
            try:
                assert "ready" in process.stdout.readline()
                yield lambda: json.loads(process.stdout.readline())
            finally:
                process.terminate()
                process.wait()


@pytest.fixture
def bus(scratch):
    private = Bus(scratch)
    yield private
    private.stop()


@pytest.fixture
def start_on_bus(bus, start_daemon, scratch):
    return lambda: start_daemon(
        SMALL + "[dbus]\nenabled = true\n",
        ["env", f"DBUS_SYSTEM_BUS_ADDRESS={bus.address}", *with_itrace_group(scratch)])


@pytest.fixture
def daemon(bus, start_on_bus):
    bus.start()
    started = start_on_bus()
    bus.await_daemon()
    return started


@contextmanager
def refused(name, text=""):
    with pytest.raises(dbus.DBusException) as caught:
        yield
    assert caught.value.get_dbus_name() == f"{NAME}.Error.{name}"
    assert text in caught.value.get_dbus_message()


def test_the_shipped_xml_is_the_real_interface(bus, daemon):
    def members(xml):
        interface = ElementTree.fromstring(xml).find(f"interface[@name='{NAME}']")
        return {(member.tag, *sorted(member.items())): [argument.attrib for argument in
                                                        member.iter("arg")] for member in interface}

    live = bus.recorder().Introspect(dbus_interface=dbus.INTROSPECTABLE_IFACE)
    assert members(live) == members((ROOT / "systemd" / f"{NAME}.xml").read_text())


def test_every_operation(bus, daemon, scratch):
    recorder = bus.recorder()
    assert recorder.GetStatus()["pid"] == daemon.process.pid
    with os.fdopen(recorder.Watch().take()) as events:
        name = recorder.TakeSnapshot({"reason": "why", "last": "1.5s", "cpus": [0]})
        assert any(json.loads(line).get("snapshot", {}).get("id") == name for line in events)
    selection = recorder.GetSnapshot("latest")["selection"]
    assert (selection["last_ns"], selection["cpus"]) == (1_500_000_000, [0])
    with os.fdopen(recorder.DownloadSnapshot(name).take(), "rb") as download:
        (scratch / "a.itrace").write_bytes(download.read())
    assert archived_manifest(scratch / "a.itrace")["trigger"]["reason"] == "why"

    recorder.PinSnapshot(name, True)
    daemon.snapshot("--reason", "not for sd-bus: \uffff \ufdd0 \U0001fffe")
    first, token = recorder.ListSnapshots({"page_size": 1})
    assert [(snapshot["id"], snapshot["pinned"]) for snapshot in first] == [(name, True)]
    second, token = recorder.ListSnapshots({"page_token": token})
    assert (second[0]["trigger"]["reason"], token) == ("not for sd-bus: ? ? ?", "")
    recorder.DeleteSnapshot(name)

    assert recorder.AddTrigger("extra", ["on=oom", "rate=1/h"])["on"] == "oom"
    assert "extra" in [trigger["name"] for trigger in recorder.ListTriggers()]
    recorder.RemoveTrigger("extra")
    recorder.Pause({"duration": dbus.UInt64(3600_000_000)})
    assert daemon.status()["state"] == "paused"
    recorder.Resume()
    with os.fdopen(recorder.Lend().take()) as loan:
        assert json.loads(loan.readline()) == {"released": False}
        assert "returned Intel PT" not in daemon.log()
    wait_for(lambda: "returned Intel PT" in daemon.log(), "the end of the loan")


def test_a_snapshot_that_takes_long_is_named_before_the_call_times_out(bus, daemon):
    recorder = bus.recorder()
    name = recorder.TakeSnapshot({"after": "22s"})
    assert daemon.snapshots() == []
    assert recorder.GetSnapshot(name)["selection"]["after_ns"] == 22 * 10**9


def test_errors_are_those_of_grpc(bus, daemon):
    recorder = bus.recorder()
    for options, text in (({"colour": "red"}, "reason"), ({"reason": 1}, "give it as s"),
                          ({"last": "soon"}, "last"), ({"cpus": [-1]}, "cpus"),
                          ({"after": "1h"}, "too long"), ({"match": {"a": "b"}}, "match")):
        with refused("InvalidArgument", text):
            recorder.TakeSnapshot(options)
    with refused("ResourceExhausted", "64"):
        recorder.TakeSnapshot({"reason": "x" * 100_000})
    with refused("NotFound"):
        recorder.DownloadSnapshot("1999")
    with refused("InvalidArgument"):
        recorder.DownloadSnapshot("../code")
    with refused("AlreadyExists"):
        recorder.AddTrigger("crash", ["on=crash"])


def test_a_stranger_hears_only_ids_and_states(bus, daemon):
    with background("dbus-monitor", "--address", bus.address, f"type=signal,path={PATH}",
                    **STRANGER) as monitor:
        assert any("NameAcquired" in line for line in monitor.stdout)
        name = daemon.snapshot("--reason", "a secret")["id"]
        daemon.ctl("pause")
        heard = ""
        while '"paused"' not in heard:
            heard += monitor.stdout.readline() or pytest.fail(heard)
    assert f'member=SnapshotCreated\n   string "{name}"\n' in heard
    assert "SnapshotCount" in heard and "secret" not in heard
    assert (bus.property("State"), bus.property("SnapshotCount")) == ("paused", 1)


def test_root_and_the_group_need_no_polkit(bus, daemon):
    assert bus.call("TakeSnapshot", "a{sv}", "0", **MEMBER).returncode == 0
    assert bus.call("GetSnapshot", "s", "latest", **MEMBER).returncode == 0
    assert bus.call("DeleteSnapshot", "s", "latest", **MEMBER).returncode == 1
    assert bus.call("GetSnapshot", "s", "latest", **STRANGER).returncode == 1
    assert bus.call("DeleteSnapshot", "s", "latest").returncode == 0
    wait_for(lambda: "polkit gave no answer" in daemon.log(), "the refusal in the log")


def test_polkit_decides_for_others_and_stalls_nobody(bus, daemon):
    with bus.service("polkit") as heard, ExitStack() as waiting:
        slow = waiting.enter_context(background(*bus.command("call", "Pause", "a{sv}", "0"),
                                                "--timeout=300", **STRANGER))
        _, kind, sender, action, interactive = heard()
        assert (kind, sender[0], action) == ("system-bus-name", ":", "org.itrace.administer")
        assert interactive == 1

        assert bus.call("TakeSnapshot", "a{sv}", "0", "--allow-interactive-authorization=no",
                        **STRANGER).returncode == 0
        assert heard()[3:] == ["org.itrace.take", 0]
        assert bus.call("DownloadSnapshot", "s", "latest", **STRANGER).returncode == 1
        assert heard()[3] == "org.itrace.read"
        assert bus.recorder().GetStatus()["state"] == "recording"
        assert slow.poll() is None
    assert "uid 65534" in daemon.snapshots()[0]["trigger"]["requested_by"]


def test_sleep_waits_for_the_recorder(bus, daemon):
    manager = "org.freedesktop.login1.Manager"
    client = dbus.bus.BusConnection(bus.address)
    with bus.service("logind") as heard:
        assert heard() == ["inhibit", "sleep", "delay"]
        # The same signal from anybody but logind means nothing.
        forged = dbus.lowlevel.SignalMessage("/org/freedesktop/login1", manager, "PrepareForSleep")
        forged.set_destination(NAME)
        forged.append(True)
        client.send_message(forged)
        assert client.get_object(NAME, PATH).GetStatus(dbus_interface=NAME)["state"] == "recording"

        logind = client.get_object("org.freedesktop.login1", "/org/freedesktop/login1")
        logind.Announce(True, dbus_interface=manager)
        assert heard() == ["released"]
        assert daemon.status()["state"] == "suspended"
        logind.Announce(False, dbus_interface=manager)
        assert heard() == ["inhibit", "sleep", "delay"]
        status = daemon.status()
    assert status["state"] == "recording"
    assert "suspend" in [loss["reason"] for loss in status["losses"]]


def test_the_bus_may_be_absent_restart_or_hang(bus, start_on_bus):
    daemon = start_on_bus()
    daemon.snapshot()
    for _ in range(2):
        bus.stop()
        bus.start()
        bus.await_daemon()
        assert bus.call("TakeSnapshot", "a{sv}", "0").returncode == 0
    bus.process.send_signal(signal.SIGSTOP)
    daemon.snapshot()
    daemon.stop()
    daemon.start().snapshot()
    daemon.stop()
