"""What recording switches, wakings and waits costs programs that do little else."""

import resource
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from bench.daemon import Daemon
from bench.figures import interleave, ratios, report
from bench.peer import PerfRecord
from bench.recording import NO_PT
from bench.tools import Failure, run, wait_for, words
from bench.workloads import CPUS, settle

# The nearest that stock perf has: the same samples, with every switch and waking.
SAME_EVENTS = ("--switch-events", "-e", "sched:sched_waking/call-graph=no/")


def race(folder: Path, rounds: int, measure: Callable[[], float]) -> list[list[float]]:
    """With no recorder, with itraced, and with perf. A paused daemon's programs would still run."""
    def recorded() -> float:
        with Daemon(folder / "daemon", NO_PT) as daemon:
            settle(daemon)
            return measure()

    def under_perf() -> float:
        with PerfRecord(folder, "8M", *SAME_EVENTS):
            return measure()

    return interleave(rounds, measure, recorded, under_perf)


def pipe(folder: Path) -> None:
    """CPU time of a round trip through two pipes, between two threads on one CPU"""
    trips = 200_000

    def measure() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        run("taskset", "-c", CPUS[-1], "perf", "bench", "sched", "pipe", "-T", "-l", trips)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1e6 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / trips

    bare, ours, peer = race(folder, 9, measure)
    report("with no recorder", bare, "us")
    report("under itraced", ratios(ours, bare), "x", at_most=1.2)
    report("under perf record", ratios(peer, bare), "x")


def redis(folder: Path) -> None:
    """Redis's throughput under redis-benchmark, over loopback TCP"""
    tool = shutil.which("redis-check-rdb")
    if tool is None:
        raise Failure("there is no Redis; run scripts/install-deps test")
    shutil.copy(tool, folder / "redis-server")
    script = 'ip link set lo up && exec ./redis-server --save "" --pidfile pid'
    with subprocess.Popen(words("taskset", "-c", CPUS[0], "unshare", "--net", "sh", "-c", script),
                          cwd=folder, stdout=subprocess.DEVNULL) as server:
        def measure() -> float:
            table = run("taskset", "-c", CPUS[-1], "nsenter", f"--net=/proc/{server.pid}/ns/net",
                        "redis-benchmark", "--csv", "-t", "get", "-n", 150_000)
            return float(table.splitlines()[-1].split(",")[1].strip('"'))

        try:
            wait_for((folder / "pid").exists, "Redis")
            bare, ours, peer = race(folder, 15, measure)
        finally:
            server.kill()
    report("requests a second with no recorder", bare, "")
    report("under itraced", [100 * ratio for ratio in ratios(ours, bare)], "%", at_least=97)
    report("under perf record", [100 * ratio for ratio in ratios(peer, bare)], "%")
