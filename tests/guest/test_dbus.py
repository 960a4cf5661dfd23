"""The D-Bus API of the installed package, with the real system bus, polkit and logind."""

import json
import subprocess
from pathlib import Path

import pytest

OBJECT = "org.itrace.Recorder1 /org/itrace/Recorder1"
CALL = f"busctl --json=short --timeout=200 call {OBJECT} org.itrace.Recorder1"
AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
AS_MEMBER = "setpriv --reuid=nobody --regid=nogroup --groups=itrace"
RULE = "/etc/polkit-1/rules.d/50-test.rules"


@pytest.fixture
def on_bus(itraced, guest):
    itraced.start()
    guest.wait_until(f"busctl introspect {OBJECT}")


@pytest.mark.essential
def test_busctl_takes_a_snapshot_and_hears_of_it(on_bus, guest, tmp_path):
    source = Path(__file__).parents[1] / "integration/programs/bus_download.c"
    subprocess.run(["cc", source, "-o", tmp_path / "bus_download", "-lsystemd"], check=True)
    members = guest.run(f"{AS_NOBODY} busctl introspect {OBJECT}").stdout
    assert [line.split()[1:4] for line in members.splitlines()
            if line.startswith(".TakeSnapshot")] == [["method", "a{sv}", "s"]]

    taken, heard = guest.run(f"""
        busctl --json=short monitor --match member=SnapshotCreated --match member=Ping >/tmp/heard &
        trap "kill $!" EXIT
        until grep -q Ping /tmp/heard; do busctl call {OBJECT} org.freedesktop.DBus.Peer Ping; done
        {CALL} TakeSnapshot 'a{{sv}}' 1 reason s 'from busctl'
        until grep SnapshotCreated /tmp/heard; do sleep 0.1; done""").stdout.splitlines()
    name, = json.loads(taken)["data"]
    assert json.loads(heard)["payload"]["data"] == [name]

    assert json.loads(guest.run(f"{CALL} DownloadSnapshot s {name}").stdout)["type"] == "h"
    guest.run(f"{guest.put(tmp_path / 'bus_download')} {name} >/tmp/a.itrace")
    manifest = subprocess.check_output(
        ["tar", "--zstd", "-xOf", guest.fetch("/tmp/a.itrace"), "manifest.json"])
    assert json.loads(manifest)["trigger"]["reason"] == "from busctl"
    assert "delay" in guest.run("systemd-inhibit --list | grep ^itraced").stdout


@pytest.mark.essential
def test_a_polkit_rule_admits_a_refused_user(on_bus, guest):
    def allowed(user, call):
        result = guest.run(f"{user} {CALL} {call}", check=False)
        assert result.returncode == 0 or "Access denied" in result.stderr, result.stderr
        return result.returncode == 0

    take, read, administer = "TakeSnapshot 'a{sv}' 0", "GetSnapshot s latest", "Resume"
    assert [allowed(AS_MEMBER, call) for call in (take, read, administer)] == [True, True, False]
    assert not allowed(AS_NOBODY, take)
    guest.write(RULE, """polkit.addRule(function(action, subject) {
        if (action.id == "org.itrace.take" && subject.user == "nobody") return polkit.Result.YES;
    });""")
    try:
        guest.wait_until(f"{AS_NOBODY} {CALL} {take}")
        assert not allowed(AS_NOBODY, read) and not allowed(AS_NOBODY, administer)
    finally:
        guest.run(f"rm {RULE}")
    journal = guest.run("journalctl --sync; journalctl -o cat ITRACE_CALLER='uid 65534'").stdout
    assert "polkit requires authentication" in journal and "on D-Bus took snapshot" in journal
