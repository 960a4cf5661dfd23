"""Work for a recorder to record."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench import usage
from bench.daemon import Daemon
from bench.tools import MIB, Failure, compile_program, wait_for, words

CPUS = sorted(os.sched_getaffinity(0))


def keep_busy(folder: Path, seconds: float, crash: bool = False) -> None:
    """Runs C++ on every CPU. With `crash`, the one on the first CPU ends in SIGSEGV."""
    program = compile_program("words.cc", folder)
    workers = [subprocess.Popen(words("taskset", "-c", cpu, program, "seconds", seconds,
                                      *["crash"] * (crash and cpu == CPUS[0])))
               for cpu in CPUS]
    for worker in workers:
        worker.wait()


@contextlib.contextmanager
def crowd(folder: Path, processes: int, mappings: int) -> Iterator[None]:
    with subprocess.Popen(words(compile_program("crowd.c", folder), processes, mappings),
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        if not parent.stdout or not parent.stdout.readline():
            raise Failure(f"cannot start {processes} processes with {mappings} mappings")
        yield


def recorder_cpu_seconds(daemon: Daemon) -> float:
    """Of the daemon, the keeper and the processes that save code."""
    pids = {daemon.process.pid, daemon.keeper_pid, *usage.children(daemon.process.pid)}
    return sum(map(usage.cpu_seconds, pids))


def private_mib(daemon: Daemon) -> float:
    """The anonymous memory of the same processes, and the journal that they share."""
    pids = {daemon.process.pid, daemon.keeper_pid, *usage.children(daemon.process.pid)}
    return (sum(map(usage.anonymous_bytes, pids))
            + usage.memory_file_bytes(daemon.process.pid)) / MIB


def settle(daemon: Daemon) -> None:
    """Waits until a new daemon has saved the code of the running programs."""
    def unchanged() -> bool:
        size = daemon.json("status")["store"].get("size_bytes")
        time.sleep(1)
        return bool(size == daemon.json("status")["store"].get("size_bytes"))

    wait_for(unchanged, "the daemon to save the running code", timeout=600)
    os.sync()
