"""The long history and the analyst, inside the unit's sandbox."""

import datetime

import pytest

from vm import image
from vm.service import wait_for


@pytest.mark.essential
def test_the_history_outlasts_a_reset(guest, itraced, tmp_path):
    source = image.GUEST_DIR.parent / "integration" / "programs" / "toil.c"
    image.run_tool("gcc", "-O1", "-DWORK=last_work", source, "-o", tmp_path / "toil")
    itraced.start("[history]\nenabled = true\n")
    guest.run(f"cp {guest.put(tmp_path / 'toil')} /tmp; sync; systemd-run -q /tmp/toil 1000")
    wait_for(lambda: int(itraced.status()["history"]["size_bytes"]) > 0, "the history")
    reset = float(guest.run("sleep 23; date +%s.%N").stdout)
    guest.reset()
    guest.run("rm -f /tmp/toil; systemctl start itraced")
    snapshot = itraced.json(f"snapshot --from=-10min --to=@{int(reset) + 2} comm=toil")
    found = itraced.json(f"show {snapshot['id']}")
    assert found["busiest"][0]["hottest_function"] == "last_work"
    lines = itraced.ctl(f"export {snapshot['id']} --format chrome | jq '([.traceEvents[] | "
                        "select(.ph == \"X\") | .ts + .dur] | max) / 1e6 + "
                        ".otherData.origin_seconds'").stdout
    clock = snapshot["clock"]
    wall = datetime.datetime.fromisoformat(clock["wall"]).timestamp()
    last = wall - (int(clock["perf_ns"]) / 1e9 - float(lines))
    print(f"the history ends {reset - last:.1f} s before the reset")
    assert -1 < reset - last < 10


@pytest.mark.essential
def test_the_analyst_signs_a_crash_as_nobody(guest, itraced):
    itraced.start()
    guest.run("/opt/workloads/crasher", check=False)
    (bug,) = wait_for(lambda: itraced.json("list --group")["bugs"], "the signature")
    status = guest.run("cat /proc/$(pgrep -x itraced-analyst)/status").stdout
    assert bug["site"].startswith("use_pointer at crasher.c:")
    assert "Uid:\t65534\t65534\t65534" in status and "CapEff:\t0000000000000000" in status
    assert bug["signature"] in guest.run(
        f"journalctl --sync; journalctl ITRACE_SIGNATURE={bug['signature']}").stdout
