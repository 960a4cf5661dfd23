"""Code that node and the JVM have compiled."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

import runtimes
from awkward import ready, report
from harness import PROGRAMS, run, wait_for
from runtimes import installed, sampled, show

CONFIG = runtimes.CONFIG


@contextmanager
def running(daemon, *command):
    with ready(*command, cwd=daemon.folder) as process:
        try:
            yield process.pid
        finally:
            Path(f"/tmp/perf-{process.pid}.map").unlink(missing_ok=True)
            shutil.rmtree(f"/tmp/hsperfdata_root/{process.pid}", ignore_errors=True)


def sample_of(daemon, pid):
    def enough():
        snapshot = daemon.snapshot(f"pid={pid}", "--last", "500ms")
        return sum(sampled(snapshot).values()) >= 50 and snapshot

    return wait_for(enough, "samples")


def share(snapshot, test):
    counts = sampled(snapshot)
    return sum(count for stack, count in counts.items() if test(stack)) / sum(counts.values())


@pytest.mark.parametrize("flag", ["--perf-prof", "--perf-basic-prof"])
def test_node_has_names(daemon, flag):
    """With a jitdump, the hottest function is in the part that node has yet to write."""
    with running(daemon, installed("debian", "node"), flag, PROGRAMS / "shop.js") as pid:
        snapshot = sample_of(daemon, pid)
    assert share(snapshot, lambda stack: {"addUp", "checkOut"} & set(stack)) >= 0.9
    assert "--interpreted-frames-native-stack" in show(snapshot)


def test_node_without_names_is_told_the_flag(daemon):
    with running(daemon, installed("debian", "node"), PROGRAMS / "shop.js") as pid:
        assert "has no names: start it with --perf-basic-prof" in show(sample_of(daemon, pid))


def test_threads_that_are_woken_to_die_have_waited_for_nobody(daemon):
    with running(daemon, installed("debian", "node"), PROGRAMS / "shop.js") as pid:
        os.kill(pid, 15)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        found = report(daemon.snapshot(f"pid={pid}"), "--full")
    ended = [wait for wait in found["longest_waits"] if wait["woken_by"] == "exit"]
    assert len(ended) >= 3 and not any("waited_for" in wait for wait in ended)


@pytest.mark.parametrize("keeps", ["+", "-"])
def test_a_java_method_is_never_joined_to_a_wrong_caller(daemon, keeps):
    run("javac", "-d", daemon.folder, PROGRAMS / "Shop.java")
    with running(daemon, "java", "-Xbatch", "-XX:-Inline", f"-XX:{keeps}PreserveFramePointer",
                 "Shop") as pid:
        assert "jcmd PID Compiler.perfmap" in show(sample_of(daemon, pid))
        run("jcmd", pid, "Compiler.perfmap")
        snapshot = sample_of(daemon, pid)
    callers = {stack[:stack.index("Shop.addUp")][-1:] for stack in sampled(snapshot)
               if "Shop.addUp" in stack}
    assert callers and callers <= {("Shop.checkOut",), ()}
    told = re.search(r"For the callers .* -XX:\+PreserveFramePointer", show(snapshot))
    if keeps == "+":
        assert share(snapshot, lambda stack: {"Shop.addUp", "Shop.checkOut"} <= set(stack)) > 0.5
    else:
        assert told
