"""Python and Go on the guest's older kernel, from the installed package."""

import os
from pathlib import Path

import pytest

from vm import image

PROGRAMS = image.GUEST_DIR.parent / "integration" / "programs"


def headline(guest, itraced, command):
    pid = int(guest.run(f"{command} 2>/dev/null & echo $!; wait $! || true").stdout)
    itraced.await_triggered(pid)
    text = itraced.ctl(f"show latest pid={pid}").stdout
    print(text)
    return text.splitlines()[:2]


@pytest.mark.essential
def test_a_python_crash_and_a_go_panic_are_told_in_their_own_terms(guest, itraced, tmp_path):
    program = Path(tmp_path / "shop")
    image.run_tool("env", "CGO_ENABLED=0", f"GOCACHE={tmp_path}/cache", f"PATH={os.defpath}", "go",
                   "build", "-o", program, PROGRAMS / "shop.go")
    itraced.start()
    script = guest.put(PROGRAMS / "shop.py")
    assert "from decode_blob at shop.py:" in headline(guest, itraced, f"python3 {script} crash")[0]
    guest.run(f"cp {guest.put(program)} /tmp/shop")
    first, second = headline(guest, itraced, "/tmp/shop error")
    assert " panicked in main.checkOut at shop.go:" in first and second == "panic: paying: declined"
    guest.run("rm /tmp/shop")
