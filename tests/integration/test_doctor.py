"""itracectl doctor and trigger resolve, on the host's kernel."""

import json
import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from harness import BIN, ROOT, run

HAS_PT = Path("/sys/bus/event_source/devices/intel_pt").exists()
PARANOID = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="recording every CPU needs root")


def doctor(path, *arguments, prefix=(), program=BIN / "itracectl"):
    """Returns the checks by name."""
    result = run(*prefix, program, "--socket", path, "--json", "doctor", *arguments, check=False,
                 timeout=300)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["healthy"] else 1)
    assert report["healthy"] == all(check["result"] != "failed" for check in report["checks"])
    assert report["kernel_release"] == os.uname().release
    return {check["name"]: check for check in report["checks"]}


def results(checks, *names):
    return [checks[name]["result"] for name in names]


@needs_root
def test_root_can_record_without_a_daemon(scratch):
    checks = doctor(scratch / "absent")
    assert results(checks, "daemon", "privileges", "locked memory", "sampling", "scheduler") == [
        "unknown", "ok", "ok", "ok", "ok"]
    assert HAS_PT or checks["pt"]["result"] == "limited"
    text = run(BIN / "itracectl", "--socket", scratch / "absent", "doctor").stdout
    assert re.search(r"^ok +sampling +user and kernel stacks", text, re.MULTILINE)


@needs_root
@pytest.mark.skipif(PARANOID < 1, reason="this machine lets everybody record")
def test_missing_capabilities_and_memlock_come_with_their_fix(scratch):
    checks = doctor(scratch / "absent",
                    prefix=["prlimit", "--memlock=65536", "setpriv", "--bounding-set=-all"])
    assert results(checks, "privileges", "locked memory", "sampling") == [
        "failed", "limited", "unknown"]
    assert f"perf_event_paranoid is {PARANOID}" in checks["privileges"]["detail"]
    assert "CAP_PERFMON" in checks["privileges"]["remedy"]
    assert "CAP_IPC_LOCK" in checks["locked memory"]["remedy"]


def test_a_hung_daemon_is_a_failure(scratch):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(scratch / "hung"))
        hung.listen()
        assert doctor(scratch / "hung", "--timeout", "300ms")["daemon"]["result"] == "failed"


def test_the_self_test_needs_a_daemon(scratch):
    assert doctor(scratch / "absent", "--self-test")["self-test"]["result"] == "failed"


def test_doctor_foresees_how_the_daemon_sees_crashes(start_daemon, scratch):
    foreseen = doctor(scratch / "absent")["crashes"]
    daemon = start_daemon()
    checks = doctor(daemon.socket)
    assert results(checks, "daemon", "sampling", "scheduler") == ["ok"] * 3
    assert checks["crashes"]["result"] == foreseen["result"]
    assert (foreseen["result"] == "ok") == (daemon.status()["crash_detection"] == "freeze")


def test_the_self_test_passes_and_leaves_no_snapshot(start_daemon):
    daemon = start_daemon()
    checks = doctor(daemon.socket, "--self-test")
    assert results(checks, "self-test", "self-test pt", "self-test sampling",
                   "self-test scheduler") == ["ok", "unknown", "ok", "ok"], checks
    assert not [each for each in daemon.snapshots() if each["trigger"]["kind"] == "manual"]


def test_the_self_test_fails_on_a_wrong_answer(start_daemon, scratch):
    source = (ROOT / "client/selftest/main.c").read_text()
    (scratch / "wrong.c").write_text(source.replace("  selftest_outer();", "  selftest_middle();"))
    run("cc", "-O0", scratch / "wrong.c", "-o", scratch / "itraced-selftest")
    daemon = start_daemon()
    checks = doctor(daemon.socket, "--self-test", program=shutil.copy(BIN / "itracectl", scratch))
    assert results(checks, "self-test", "self-test sampling") == ["failed", "failed"]
    assert "selftest_middle < main" in checks["self-test sampling"]["detail"]
    [kept] = [each for each in daemon.snapshots() if each["trigger"]["kind"] == "manual"]
    assert kept["id"] in checks["self-test"]["remedy"]


@needs_root
def test_an_unprivileged_resolve_cannot_read_what_only_root_may(scratch):
    program = Path(shutil.copy(BIN / "itraced-keeper", scratch))
    command = [BIN / "itracectl", "trigger", "resolve", program, "main"]
    offset = run(*command, "--unprivileged").stdout
    program.chmod(0o700)
    assert run(*command).stdout == offset != ""
    assert "Permission denied" in run(*command, "--unprivileged", check=False).stderr


def test_a_function_resolves_to_the_offset_that_objdump_gives():
    program = BIN / "itraced-selftest"
    listing = run("objdump", "--file-offsets", "--disassemble=selftest_fib", program).stdout
    offset = re.search(r"<selftest_fib> \(File Offset: (0x\w+)\):", listing)[1]
    with program.open("rb") as file:
        assert run(BIN / "itracectl", "trigger", "resolve", f"/proc/self/fd/{file.fileno()}",
                   "selftest_fib", pass_fds=[file.fileno()]).stdout == offset + "\n"
    answer = run(BIN / "itracectl", "--json", "trigger", "resolve", program, "selftest_fib").stdout
    assert [int(entry["offset"]) for entry in json.loads(answer)["entries"]] == [int(offset, 16)]

    result = run(BIN / "itracectl", "trigger", "resolve", program, "selftest_fob", check=False)
    assert (result.returncode, result.stdout) == (1, "") and "selftest_fib" in result.stderr
