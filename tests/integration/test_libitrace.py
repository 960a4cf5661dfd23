"""libitrace, called by real programs."""

import json
import os
import time

import pytest

from harness import BUILD, ROOT, SANITIZE, compile_program, run, wait_for
from request_socket import REQUEST, RequestSocket

LIBRARY = BUILD / "lib" / "libitrace.so"
FLAGS = ["-Wall", "-Wextra", "-Werror", f"-I{ROOT}/client/libitrace", LIBRARY,
         f"-Wl,-rpath,{LIBRARY.parent}", *SANITIZE]
SENT = "sent to the daemon"


@pytest.fixture(scope="module")
def requester(tmp_path_factory):
    return compile_program("requester.c", tmp_path_factory.mktemp("c") / "requester", *FLAGS)


@pytest.fixture(scope="module")
def deadlines(tmp_path_factory):
    return compile_program("deadlines.cc", tmp_path_factory.mktemp("cc") / "deadlines",
                           "-std=c++11", "-pedantic", *FLAGS)


@pytest.fixture
def ask(requester):
    def call(path, *arguments):
        environment = {**os.environ, "ITRACE_REQUEST_SOCKET": str(path)}
        answer = json.loads(run(requester, *arguments, env=environment, input="").stdout)
        assert answer["errno_kept"] and not answer["leaked"]
        return answer

    return call


@pytest.mark.parametrize("how", ["plain", "signal", "cancelled-thread"])
def test_a_request_names_its_thread_and_reason(ask, scratch, how):
    server = RequestSocket(scratch / "s")
    answer = ask(scratch / "s", how, "queue is stuck")
    assert answer["status"] == SENT
    assert (answer["tid"] != answer["pid"]) == (how == "cancelled-thread")
    [message] = server.drain()
    assert (message.kind, message.tid) == (REQUEST, answer["tid"])
    assert message.reason == b"queue is stuck"
    assert (message.start_ns, message.now_ns) == (0, 0)


@pytest.mark.parametrize("given, sent", [([], ""), (["x" * 999], "x" * 255),
                                         (["é" * 200], "é" * 127)], ids=["null", "long", "utf-8"])
def test_a_reason_is_cut_between_characters(ask, scratch, given, sent):
    server = RequestSocket(scratch / "s")
    ask(scratch / "s", "plain", *given)
    assert server.drain()[0].reason.decode() == sent


def test_an_absent_or_dead_daemon_is_reported(ask, scratch):
    assert ask(scratch / "s", "plain")["status"] == "no daemon listens"
    RequestSocket(scratch / "s").listener.close()
    assert ask(scratch / "s", "plain")["status"] == "no daemon listens"


def test_a_hung_daemon_never_blocks_the_caller(ask, scratch):
    server = RequestSocket(scratch / "s", backlog=2)
    assert ask(scratch / "s", "flood")["status"] == "the daemon is busy"
    assert 2 <= len(server.drain()) <= 3


def test_a_process_that_cannot_ask_is_told(ask, scratch):
    server = RequestSocket(scratch / "s")
    assert "cannot be used" in ask(scratch / "s", "no-descriptors")["status"]
    assert "cannot be used" in ask(scratch / ("s" * 200), "plain")["status"]
    assert not server.drain()


def test_only_a_scope_that_overruns_asks(deadlines, scratch):
    server = RequestSocket(scratch / "s")
    before = time.monotonic_ns()
    run(deadlines, env=server.environment)
    [message] = server.drain()
    assert message.reason == b"late"
    assert before < message.start_ns <= message.now_ns - 20_000_000 < time.monotonic_ns()


def test_the_library_exports_versioned_symbols_alone():
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY).stdout.split()
    assert set(symbols) - {"ITRACE_1"} == {
        f"itrace_{name}@@ITRACE_1" for name in ("now_ns", "snapshot", "snapshot_since",
                                                "status_text")}


def test_the_daemon_saves_a_scope_that_overran(start_daemon, deadlines):
    daemon = start_daemon('[trigger.request]\nenabled = true\nmatch = ["comm=deadlines"]\n')
    run(deadlines, env={**os.environ, "ITRACE_REQUEST_SOCKET": str(daemon.request_socket)})
    [snapshot] = wait_for(lambda: daemon.snapshots("comm=deadlines"), "the snapshot")
    trigger = snapshot["trigger"]
    assert (trigger["kind"], trigger["reason"]) == ("request", "late")
    assert int(trigger["time_ns"]) - int(trigger["start_ns"]) >= 19_000_000
