"""What the long history costs."""

import contextlib
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench import usage
from bench.daemon import Daemon
from bench.figures import interleave, report
from bench.timing import timed, walls
from bench.tools import MIB, Failure, compile_program, words
from bench.workloads import CPUS, private_mib, recorder_cpu_seconds, settle

WINDOW = 20


@contextlib.contextmanager
def busy(program: Path, copies: int) -> Iterator[None]:
    """So many different programs on each CPU."""
    workers = []
    for number, cpu in enumerate(CPUS * copies):
        copy = program.with_name(f"words{number}")
        copy.write_bytes(program.read_bytes() + bytes(number))
        copy.chmod(0o755)
        workers.append(subprocess.Popen(words("taskset", "-c", cpu, copy, "seconds", 3600)))
    try:
        yield
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()


def measure(folder: Path, copies: int, frequency: int, usual: bool) -> None:
    sizes: list[float] = []
    memory: list[float] = []

    def size() -> int:
        return int(daemon.json("status")["history"]["size_bytes"])

    def share(enabled: bool) -> float:
        daemon.reload(f"pt.enabled = false\n[history]\nenabled = {str(enabled).lower()}\n"
                      f"frequency = {frequency}\n")
        time.sleep(6 if enabled else 1)
        bytes_before, before = size(), recorder_cpu_seconds(daemon)
        time.sleep(WINDOW)
        used = recorder_cpu_seconds(daemon) - before
        if enabled:
            sizes.append((size() - bytes_before) / MIB * 3600 / WINDOW / len(CPUS))
            analysts = [pid for pid in usage.children(daemon.process.pid)
                        if "analyst" in Path(f"/proc/{pid}/comm").read_text()]
            memory.append(sum(map(usage.anonymous_bytes, analysts)) / MIB)
        return 100 * used / WINDOW / len(CPUS)

    folder.mkdir()
    with busy(compile_program("words.cc", folder), copies), Daemon(folder) as daemon:
        settle(daemon)
        without, with_it = interleave(3, lambda: share(False), lambda: share(True))
        everything = private_mib(daemon)
        taking = [timed(*daemon.command("snapshot", "--last", "10min")) for _ in range(3)]
        showing = [timed(*daemon.command("show", "latest")) for _ in range(3)]
        if "is coarse" not in daemon.ctl("show", "latest"):
            raise Failure("the snapshot does not reach into the long history")
    print(f"  ({copies} on each CPU, at {frequency} samples a second)")
    report("share of each busy core", [a - b for a, b in zip(with_it, without)], "%",
           at_most=0.2 if usual else None)
    report("disk, for each busy core and hour", sizes, "MiB", at_most=50 if usual else None)
    report("the analyst's private memory", max(memory), "MiB", at_most=100)
    report("that of all processes", everything, "MiB")
    report("a snapshot of all of it", walls(taking), "ms")
    report("show of that", walls(showing), "ms")


def history(folder: Path) -> None:
    """The long history of busy C++ programs, and of ten times the programs and samples"""
    measure(folder / "usual", 1, 49, usual=True)
    measure(folder / "tenfold", 10, 499, usual=False)
