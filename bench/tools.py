"""Paths, and running other programs."""

import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("ITRACE_BUILD_DIR", ROOT / "build")).resolve()
BIN = BUILD / "bin"
MIB = 1 << 20

Word = str | int | float | Path


class Failure(Exception):
    """Something did not work, so there is no figure to give."""


def words(*command: Word) -> list[str]:
    return [str(word) for word in command]


def run(*command: Word, timeout: float = 300) -> str:
    """Returns the standard output of a command that must succeed."""
    line = " ".join(words(*command))
    try:
        result = subprocess.run(words(*command), stdin=subprocess.DEVNULL, capture_output=True,
                                text=True, errors="replace", timeout=timeout)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"{line}: {error}") from None
    if result.returncode != 0:
        raise Failure(f"{line}: status {result.returncode}\n{result.stderr[-2000:]}")
    return result.stdout


def wait_for(condition: Callable[[], object], what: str, timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"timed out waiting for {what}")
        time.sleep(0.05)


def build(*targets: str) -> None:
    """Brings CMake targets up to date."""
    script = 'source scripts/common.sh && build "$@"'
    if subprocess.run(["bash", "-c", script, "build", *targets], cwd=ROOT).returncode != 0:
        raise Failure("the build failed; scripts/install-deps build installs what it needs")


def compile_program(source: str, folder: Path) -> Path:
    """Builds a workload of bench/programs as distributions do: optimised, no frame pointers."""
    output = folder / Path(source).stem
    if not output.exists():
        run("c++" if source.endswith(".cc") else "cc", "-O2", "-g", "-fomit-frame-pointer",
            "-pthread", ROOT / "bench" / "programs" / source, "-o", output)
    return output


def perf_script(snapshot: Path, *arguments: Word) -> list[str]:
    """The command by which stock perf reads a snapshot. With inlines it would take minutes."""
    return words("perf", "--buildid-dir", snapshot / "buildid", "script", "--no-inline",
                 "-i", snapshot / "perf.data", *arguments)
