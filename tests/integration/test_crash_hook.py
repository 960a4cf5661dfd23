"""itrace-crash-hook, started as the kernel or a crash handler would start it."""

import hashlib
import os
import random
import re
import shutil
import socket
import subprocess

import pytest

from harness import BIN, compile_program, run, wait_for
from request_socket import CRASH, LAYOUT, RequestSocket

HOOK = BIN / "itrace-crash-hook"
CORE = random.Random(1).randbytes(3 << 20)
DIGEST = hashlib.sha256(CORE).hexdigest()
SHA256SUM = shutil.which("sha256sum")


def pipe_core(environment, *arguments):
    return subprocess.run([HOOK, *arguments], input=CORE, capture_output=True, env=environment,
                          timeout=60)


def test_the_crash_is_reported_before_the_handler_gets_the_core(scratch):
    server = RequestSocket(scratch / "s")
    (scratch / "core").write_bytes(CORE)
    with (scratch / "core").open("rb") as core:
        hook = subprocess.Popen([HOOK, "41", "42", "11", SHA256SUM], stdin=core,
                                stdout=subprocess.PIPE, text=True, env=server.environment)
    message, connection = server.accept()
    connection.close()
    assert (message.kind, message.pid, message.tid, message.signal) == (CRASH, 41, 42, 11)
    assert hook.communicate(timeout=60)[0].startswith(DIGEST)


@pytest.mark.parametrize("daemon", ["absent", "dead", "hung", "hung with a full queue"])
def test_the_core_passes_through_whole(scratch, daemon):
    server = RequestSocket(scratch / "s", backlog=0)
    if daemon == "absent":
        (scratch / "s").unlink()
    elif daemon == "dead":
        server.listener.close()
    elif daemon == "hung with a full queue":
        pipe_core(server.environment, "1", "1", "6")
    result = pipe_core(server.environment, "41", "42", "11", SHA256SUM)
    assert result.returncode == 0 and result.stdout.decode().startswith(DIGEST)
    assert (b"did not answer in time" in result.stderr) == daemon.startswith("hung")


@pytest.mark.parametrize("words", [[], ["41", "11"], ["41", "42", "SEGV"], ["0", "42", "11"]])
def test_a_mistaken_pattern_loses_no_core(scratch, words):
    server = RequestSocket(scratch / "s")
    result = pipe_core(server.environment, *words, SHA256SUM)
    assert result.stdout.decode().startswith(DIGEST)
    assert b"%P %I %s" in result.stderr
    assert not server.drain()


def test_the_handler_gets_the_kernels_arguments_and_descriptors(scratch):
    """The kernel gives a handler the core as 0, perhaps a pidfd as 3, and no 1 or 2."""
    server = RequestSocket(scratch / "s")
    handler = 'for n in 0 1 2 3 4; do [ -e /proc/$$/fd/$n ] && open=$open$n; done; ' \
              'echo "$open" "$@" >"$0"; exit 7'
    hook = subprocess.Popen(["sh", "-c", 'exec "$@" 3</dev/null >&- 2>&-', "sh", HOOK, "41", "42",
                             "11", "/bin/sh", "-c", handler, scratch / "seen", "--help", "a b"],
                            stdin=subprocess.DEVNULL, env=server.environment)
    server.accept()[1].close()
    assert hook.wait(60) == 7
    assert (scratch / "seen").read_text() == "03 --help a b\n"


def test_failures_have_their_exit_status(scratch):
    environment = {**os.environ, "ITRACE_REQUEST_SOCKET": str(scratch / "absent")}
    for words, status, complaint in [([], 2, "usage"), (["--parent"], 2, "signal's number"),
                                     (["--parent", "11"], 1, "did not take the crash"),
                                     (["1", "1", "11", "/absent"], 1, "cannot run /absent")]:
        result = run(HOOK, *words, env=environment, check=False)
        assert (result.returncode, complaint in result.stderr) == (status, True), result.stderr


def test_a_pattern_is_chained_only_if_it_fits(scratch):
    hook = shutil.copy(HOOK, scratch)
    pattern = run(hook, "--print-pattern", "|/handler %P").stdout.strip()
    assert pattern == f"|{hook} %P %I %s /handler %P"
    assert run(hook, "--print-pattern", pattern).stdout.strip() == pattern

    longest = "|/handler %P" + "x" * (127 - len(pattern))
    assert len(run(hook, "--print-pattern", longest).stdout.strip()) == 127
    for refused, why in [(longest + "x", "128 bytes"), ("core", "not a pipe")]:
        result = run(hook, "--print-pattern", refused, check=False)
        assert (result.returncode, result.stdout) == (1, "") and why in result.stderr


def test_the_daemon_saves_a_crash_that_its_handler_hides(start_daemon, scratch):
    program = compile_program("self_reporter.c", scratch / "self_reporter")
    daemon = start_daemon('[trigger.crash]\nmatch = ["comm=self_reporter"]\n')
    run(program, HOOK, env={**os.environ, "ITRACE_REQUEST_SOCKET": str(daemon.request_socket)})
    [snapshot] = wait_for(lambda: daemon.snapshots("comm=self_reporter"), "the snapshot")
    trigger = snapshot["trigger"]
    assert (trigger["kind"], trigger["signal"], trigger["exe"]) == ("crash", 11, str(program))


def test_a_crash_whose_signal_is_unknown_is_given_none(start_daemon):
    daemon = start_daemon('[trigger.crash]\nmatch = ["comm=cat"]\n')
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cat, \
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as reporter:
        # Popen may return before the exec has renamed the child.
        os.write(cat.stdin.fileno(), b".")
        assert cat.stdout.read(1) == b"."
        reporter.connect(str(daemon.request_socket))
        reporter.send(LAYOUT.pack(b"ITR1", CRASH, cat.pid, cat.pid, 0, 0, 0, 0, b""))
        wait_for(lambda: daemon.snapshots("comm=cat"), "the snapshot")
    # It has a place only if it had come to its read.
    assert re.match(rf"cat \(pid {cat.pid}\) crashed( in |\n)", daemon.ctl("show", "latest").stdout)
