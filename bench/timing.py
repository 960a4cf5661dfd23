"""Times commands and calls."""

import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import grpc  # type: ignore[import]

from bench.daemon import Daemon
from bench.tools import Failure, Word, words


@dataclass(frozen=True)
class Cost:
    wall_ms: float
    cpu_ms: float
    peak_mib: float


def timed(*command: Word) -> Cost:
    """Runs a command that must succeed, and throws its output away."""
    # A child of ours would inherit this interpreter's peak memory; a child of time(1) does not.
    with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        process = subprocess.Popen(words("/usr/bin/time", "-f", "%M", "-o", peak.name, *command),
                                   stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                   stderr=errors)
        _, process.returncode, used = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        if process.returncode != 0:
            errors.seek(0)
            raise Failure(f"{' '.join(words(*command))} failed:\n{errors.read(2000)}")
        return Cost(1000 * wall, 1000 * (used.ru_utime + used.ru_stime), int(peak.read()) / 1024)


def walls(costs: list[Cost]) -> list[float]:
    return [cost.wall_ms for cost in costs]


def cpus(costs: list[Cost]) -> list[float]:
    return [cost.cpu_ms for cost in costs]


def peaks(costs: list[Cost]) -> list[float]:
    return [cost.peak_mib for cost in costs]


class Caller:
    """A gRPC connection to a daemon. The first snapshot, which stores the code, is taken here."""

    def __init__(self, daemon: Daemon) -> None:
        self.channel = grpc.insecure_channel(f"unix:{daemon.socket}")
        self.snapshot()

    def snapshot(self, match: bytes = b"") -> float:
        """The milliseconds from the request until the snapshot is durable."""
        call = self.channel.unary_unary("/itrace.v1.Recorder/TakeSnapshot")
        request = bytes([5 << 3 | 2, len(match)]) + match if match else b""  # Field 5, by hand.
        began = time.perf_counter()
        try:
            call(request, timeout=120)
        except grpc.RpcError as error:
            raise Failure(f"TakeSnapshot: {error}") from None
        return 1000 * (time.perf_counter() - began)


def write_and_sync(path: Path, size: int) -> float:
    """The milliseconds that the disk needs for a new file, written in the plainest way."""
    content = b"x" * size
    began = time.perf_counter()
    with path.open("wb", buffering=0) as file:
        file.write(content)
        os.fsync(file.fileno())
    took = 1000 * (time.perf_counter() - began)
    path.unlink()
    return took
