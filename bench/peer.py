"""Stock perf as a flight recorder, with the daemon's default event and settings."""

import os
import select
import signal
import subprocess
import time
from pathlib import Path

from bench.tools import Failure, words


class PerfRecord:
    """Runs for the length of a `with` block, which begins once it is recording."""

    def __init__(self, folder: Path, ring: str, *more: str) -> None:
        self.output = folder / "peer.data"
        commands, self.commands = os.pipe()
        self.answers, answers = os.pipe()
        self.process = subprocess.Popen(
            # It mounts tracefs if it finds none.
            words("unshare", "--mount", "perf", "record", "-a", "--overwrite", "--switch-output",
                  "-e", "cpu-clock/freq=499/", "--call-graph", "dwarf", "-m", ring, *more,
                  "--no-bpf-event", "--control", f"fd:{commands},{answers}", "-o", self.output),
            pass_fds=(commands, answers), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE,
            bufsize=0)
        os.close(commands)
        os.close(answers)

    def __enter__(self) -> "PerfRecord":
        self.tell("enable")
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()
        os.close(self.commands)
        os.close(self.answers)

    def _read(self, descriptor: int) -> bytes:
        if not select.select([descriptor], [], [], 120)[0]:
            self.process.kill()
        if not (text := os.read(descriptor, 4096)):
            raise Failure(f"perf record failed: {self.process.communicate()[1].decode()}")
        return text

    def tell(self, command: str) -> None:
        os.write(self.commands, f"{command}\n".encode())
        self._read(self.answers)

    def dump(self) -> tuple[float, int]:
        """The milliseconds from the signal until perf has closed the file, and the file's size."""
        assert self.process.stderr
        began = time.perf_counter()
        self.process.send_signal(signal.SIGUSR2)
        said = b""
        while b"Dump " not in said:
            said += self._read(self.process.stderr.fileno())
        took = 1000 * (time.perf_counter() - began)
        # The file stays, as the daemon's do: fresh page cache costs more than what was just freed.
        with max(self.output.parent.glob(f"{self.output.name}.*")).open("rb") as file:
            os.fsync(file.fileno())  # Or the daemon's next sync might wait for it.
            return took, os.fstat(file.fileno()).st_size
