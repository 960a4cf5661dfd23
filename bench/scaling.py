"""Ten times the usual size. Nothing may grow more than the job does."""

import json
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from bench import usage
from bench.daemon import Daemon
from bench.figures import Series, interleave, ratios, report
from bench.timing import Caller, peaks, timed, walls
from bench.tools import BIN, MIB, Failure, run
from bench.workloads import crowd, keep_busy, private_mib, settle

Figures = dict[tuple[str, str], Series]  # By label and unit.


def compare(measure: Callable[[int], Figures]) -> None:
    usual, large = measure(1), measure(10)
    for (label, unit), values in usual.items():
        report(label, values, unit)
        report("  at ten times", large[label, unit], unit)
        report("  growth", statistics.median(large[label, unit]) / statistics.median(values), "x",
               at_most=10)


def restart(daemon: Daemon) -> float:
    """The milliseconds of CPU that a new daemon needs to take over from a killed one."""
    daemon.process.kill()
    daemon.process.wait()
    daemon.start()
    return 1000 * usage.cpu_seconds(daemon.process.pid)


def daemon_figures(daemon: Daemon, caller: Caller) -> Figures:
    def snapshot() -> float:
        time.sleep(0.1)
        return caller.snapshot()

    times = [snapshot() for _ in range(7)]
    time.sleep(0.5)  # The copy of the rings is freed after the reply.
    return {("request to durable snapshot", "ms"): times,
            ("private memory", "MiB"): [private_mib(daemon)],
            ("CPU time of a restart", "ms"): [restart(daemon) for _ in range(3)]}


def rings(folder: Path) -> None:
    """Ring size: 8 MiB of samples on each CPU, and 80 MiB"""
    def measure(times: int) -> Figures:
        config = f"""memory_limit = "50%"
            sampling.frequency = {499 * times}
            sampling.buffer_per_cpu = "{8 if times == 1 else 128}M" """
        with Daemon(folder / str(times), config) as daemon:
            settle(daemon)
            keep_busy(folder, 2)
            daemon.ctl("pause")
            figures = daemon_figures(daemon, Caller(daemon))
            size = int(daemon.json("info", "latest")["perf_data_bytes"])
            report("size of the snapshot" if times == 1 else "  at ten times", size / MIB, "MiB")
            return figures

    compare(measure)


def crowded(folder: Path, processes: int, mappings: int) -> Figures:
    with Daemon(folder / f"{processes}-{mappings}") as daemon, crowd(folder, processes, mappings):
        settle(daemon)
        return daemon_figures(daemon, Caller(daemon))


def processes(folder: Path) -> None:
    """Processes: 300 that wake twice a second, and 3,000"""
    compare(lambda times: crowded(folder, 300 * times, 10))


def mappings(folder: Path) -> None:
    """Mappings: 100 executable ones in each of 100 processes, and 1,000"""
    compare(lambda times: crowded(folder, 100, 100 * times))


def store(folder: Path) -> None:
    """Snapshots in the store: 100, and 1,000"""
    with Daemon(folder, 'sampling.buffer_per_cpu = "64K"\nscheduler.buffer_per_cpu = "16K"\n'
                'pt.enabled = false') as daemon:
        def measure(times: int) -> Figures:
            caller = Caller(daemon)
            for _ in range(100 * times - int(daemon.json("status")["store"]["snapshots"])):
                caller.snapshot(b"pid=1")  # Small, or filling and deleting would take minutes.
                time.sleep(0.005)  # The daemon allows 200 requests a second.
            listing = walls([timed(*daemon.command("list")) for _ in range(5)])
            return {("itracectl list", "ms"): listing, **daemon_figures(daemon, caller)}

        compare(measure)


def simulate(folder: Path, cpu_count: int, trace_kib: int, samples_kib: int) -> tuple[Path, Series]:
    """A crash on a made-up machine. Gives the snapshot, and what simulate.cc prints after it."""
    shutil.rmtree(folder, ignore_errors=True)
    path, *figures = run(BIN / "itraced-simulate", folder, cpu_count, trace_kib,
                         samples_kib).splitlines()
    return Path(path), list(map(float, figures))


def many_cpus(folder: Path) -> None:
    """Simulated CPUs, each with 64 KiB of trace and 256 KiB of samples: 26, and 256"""
    def machine(count: int) -> tuple[Path, Series]:
        return simulate(folder / str(count), count, 64, 256)

    written = interleave(5, lambda: machine(26), lambda: machine(256))
    paths = [runs[-1][0] for runs in written]
    for runs, path in zip(written, paths):
        found = json.loads(run(BIN / "itracectl", "--json", "show", "--summary", path))
        if (int(found["instructions"]), int(found["gaps"])) != (runs[-1][1][2], 0):
            raise Failure(f"{path} decodes to {found['instructions']} instructions and "
                          f"{found['gaps']} gaps, and was made with {runs[-1][1][2]:.0f}")
    figures = {
        ("writer", "ms"): [[made[0] for _, made in runs] for runs in written],
        ("writer's memory beyond the copy", "MiB"):
            [[made[1] for _, made in runs] for runs in written]}
    for name, *command in (["show", "show"], ["export to calls", "export", "--format", "calls"]):
        costs = interleave(3, lambda: timed(BIN / "itracectl", *command, paths[0]),
                           lambda: timed(BIN / "itracectl", *command, paths[1]))
        figures[name, "ms"] = list(map(walls, costs))
        figures[f"{name}, peak memory", "MiB"] = list(map(peaks, costs))
    for (label, unit), (few, many) in figures.items():
        report(label, few, unit)
        report("  on 256", many, unit)
        report("  growth", ratios(many, few), "x", at_most=10)
