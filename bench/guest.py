"""Intel PT on a machine that has none: the test guest and its model."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from bench.tools import ROOT, Word, compile_program, run

HAS_PT = Path("/sys/bus/event_source/devices/intel_pt").exists()
STEPPED = "env LD_PRELOAD=/opt/workloads/libstepped.so"

RECORD = f"""cd /tmp; cp /mnt/host/words .
perf --buildid-dir /tmp/code record -q --no-bpf-event -e intel_pt//u -m,16M -o perf.data \\
  -- {STEPPED} ./words rounds 14
mkdir /mnt/host/buildid; cp -RL code/.build-id /mnt/host/buildid; cp perf.data /mnt/host"""


def run_in_guest(script: str, shared: Path, *options: Word) -> str:
    """Boots the guest with `shared` at /mnt/host, and returns what a shell script prints."""
    return run(ROOT / "tests/guest/run", "--share", shared, "--timeout", 1200, *options, script,
               timeout=3600)


def recorded_trace() -> Path:
    """A folder with stock perf's trace of programs/words.cc, and its code. It is made once.

    ITRACE_BENCH_TRACE names another folder with a `perf.data` and a `buildid`, to use in its place.
    """
    if given := os.environ.get("ITRACE_BENCH_TRACE"):
        return Path(given)
    recipe = RECORD.encode() + (ROOT / "bench/programs/words.cc").read_bytes()
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "itraced"
    folder = cache / f"bench-trace-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not folder.exists():
        print(f"recording {folder} in the guest, which takes some minutes", file=sys.stderr)
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        compile_program("words.cc", partial)
        run_in_guest(RECORD, partial)
        partial.rename(folder)
    return folder
