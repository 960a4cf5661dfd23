"""Runs programs/subject.c under a daemon, and reads the outcome with stock perf."""

import os
import re
import resource
import subprocess
from collections import namedtuple
from pathlib import Path

from harness import compile_program, perf_script, wait_for

Sample = namedtuple("Sample", "comm pid event stack")

# Enough history for a test on a machine where other work fills the rings too.
ROOMY = '[trigger.crash]\nmatch = ["exe=*/itrace-*"]\n[sampling]\nbuffer_per_cpu = "32M"\n'


def build(folder, name="subject", work="work", flags=()):
    return compile_program("subject.c", folder / name, f"-DWORK={work}", *flags)


def launch(*command, cpu=None, **options):
    """Starts a program that will dump no core."""
    def prepare():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if cpu is not None:
            os.sched_setaffinity(0, {cpu})

    return subprocess.Popen([str(word) for word in command], preexec_fn=prepare, **options)


def finish(*command, **options):
    """Runs a program to its end, and returns its pid."""
    process = launch(*command, **options)
    process.wait(300)
    return process.pid


def samples(snapshot, pid=None):
    chosen = ["--pid", str(pid)] if pid else []
    text = perf_script(snapshot, "-F", "comm,pid,event,ip,sym", *chosen)
    found = []
    for block in filter(str.strip, text.split("\n\n")):
        head, *frames = block.strip("\n").split("\n")
        comm, number, event = head.rsplit(None, 2)
        found.append(Sample(comm.strip(), int(number), event.rstrip(":"),
                            # Later versions of perf add a C++ function's parameters.
                            [re.sub(r"\([^()]*\)$", "", frame.split(None, 1)[-1])
                             for frame in frames]))
    return found


def assert_worked(snapshot, pid, work="work"):
    """The process has samples in `work`, and perf unwinds all of those down to main."""
    stacks = [sample.stack for sample in samples(snapshot, pid) if work in sample.stack]
    assert len(stacks) >= 5
    for stack in stacks:
        assert stack[stack.index(work):][:3] == [work, "busy", "main"]


def triggered(daemon, pid):
    """The manifest of the one snapshot that this process has caused."""
    def listed():
        return [entry for entry in daemon.snapshots() if entry["trigger"]["pid"] == pid]

    (entry,) = wait_for(listed, f"a snapshot of {pid}")
    return daemon.json("info", entry["id"])


def triggered_pids(daemon):
    """The processes that have caused a snapshot by now. A manual one waits for all before it."""
    daemon.snapshot("--last", "1ms")
    return [entry["trigger"]["pid"] for entry in daemon.snapshots() if entry["trigger"]["pid"]]


def event_ids(daemon):
    return {source["name"]: [ring["event_id"] for ring in source["rings"]]
            for source in daemon.status()["sources"] if source["rings"]}


def proc_status(pid, key):
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(key + ":"):
            return int(line.split()[1])
    raise KeyError(key)
