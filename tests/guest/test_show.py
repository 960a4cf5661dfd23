"""`itracectl show` on snapshots that hold Intel PT."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from vm import image

BUILD = Path(os.environ.get("ITRACE_BUILD_DIR", image.GUEST_DIR.parents[1] / "build"))


def crash(guest, itraced, command):
    itraced.start()
    pid = int(guest.run(command, check=False).stdout.split()[0])
    return itraced.await_triggered(pid).manifest["id"]


def show_as_stranger(archive):
    """Shows a file on the host, as a user with no privilege and no daemon."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        client = shutil.copy(BUILD / "bin" / "itracectl", folder)
        os.chmod(copy := shutil.copy(archive, folder), 0o644)
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        # The guest has no debug files, and the host may have those of the same libc.
        variables = {"TZ": "UTC", "ITRACE_SOCKET": f"{folder}/none", "ITRACE_DEBUG_PATH": folder}
        return subprocess.run([client, "show", copy], check=True, stdout=subprocess.PIPE, text=True,
                              env=variables, **nobody).stdout


@pytest.mark.parametrize("mode", ["", "thread"])
@pytest.mark.essential
def test_a_crash_shows_the_call_that_had_already_returned(guest, itraced, mode):
    snapshot = crash(guest, itraced, f"cp /opt/workloads/crasher /tmp; /tmp/crasher {mode}")
    text = guest.run(f"rm /tmp/crasher; TZ=UTC itracectl show {snapshot}").stdout
    print(text)
    assert re.match(r"crasher \(pid \d+\) died of SIGSEGV in use_pointer at crasher.c:\d+\n", text)
    assert re.search(r"  close_session +crasher.c:\d+\n"
                     r".*    clear_pointer +crasher.c:\d+\n"
                     r".*  checksum +crasher.c:\d+\n"
                     r".*open +use_pointer +crasher.c:\d+ +<- the crash, at crasher.c:\d+\n", text)
    assert len(text.splitlines()) < 48

    if mode == "thread":
        other = json.loads(itraced.ctl(f"--json show {snapshot}").stdout)["other_threads"][0]
        assert other["stack"]["origin"] == "threads"
        assert "main" in [frame["function"] for frame in other["stack"]["frames"]]
    else:
        itraced.ctl(f"get {snapshot} -o /tmp/crash.itrace")
        archive = guest.fetch("/tmp/crash.itrace")
        guest.run("rm /tmp/crash.itrace")
        assert show_as_stranger(archive) == text


@pytest.mark.essential
def test_a_redacted_crash_has_its_own_trace_and_no_other(guest, itraced, fib):
    itraced.start('[trigger.crash]\nscope = "machine"\n')
    other = fib(12)
    guest.run("cp /opt/workloads/crasher /tmp")
    pid = int(guest.run("/tmp/crasher", check=False).stdout.split()[0])
    whole = itraced.await_triggered(pid).manifest["id"]
    itraced.ctl(f"get {whole} --redact -o /tmp/public.itrace")

    def addresses(source, of):
        lines = itraced.ctl(f"export {source} --format instructions pid={of}", check=False).stdout
        return [line.split()[1] for line in lines.splitlines() if not line.startswith("#")]

    assert len(addresses(whole, other)) > 1000 and not addresses("/tmp/public.itrace", other)
    assert addresses("/tmp/public.itrace", pid) == addresses(whole, pid) != []
    names = guest.run("tar -tf /tmp/public.itrace").stdout.split()
    assert [name for name in names if "trace" in name] == [f"thread{pid}.intelpt_trace"]
    archive = guest.fetch("/tmp/public.itrace")
    guest.run("rm /tmp/crasher /tmp/public.itrace")
    assert re.search(r"clear_pointer +crasher.c:\d+\n.*checksum.*\n.*<- the crash, at crasher.c",
                     show_as_stranger(archive))
