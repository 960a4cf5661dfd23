"""What reading a language's runtime costs."""

import os
import signal
import subprocess
import time
from pathlib import Path

from bench.daemon import Daemon
from bench.figures import Skipped, interleave, ratios, report
from bench.tools import Failure, words
from bench.workloads import CPUS, settle

PROGRAM = Path(__file__).parent / "programs" / "deep.py"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "itraced"
PY_SPY = CACHE / "py-spy" / "bin" / "py-spy"
RATE = 499


def python(folder: Path) -> None:
    """Cost to a busy Python program, 30 calls deep, beside py-spy at the same rate"""
    if not PY_SPY.exists():
        raise Skipped("there is no py-spy; run scripts/install-deps test")

    def spin() -> tuple[float, float]:
        assert subject.stdin and subject.stdout
        time.sleep(0.05)
        print(file=subject.stdin, flush=True)
        lost, rounds = subject.stdout.readline().split()
        return float(lost), float(rounds)

    def recorded() -> tuple[float, float]:
        daemon.ctl("resume")
        result = spin()
        daemon.ctl("pause")
        return result

    def spied(*options: str) -> tuple[float, float]:
        with subprocess.Popen(words("taskset", "-c", CPUS[0], PY_SPY, "record", "-p", subject.pid,
                                    "-r", RATE, "-f", "raw", "-o", folder / "spy", *options),
                              stdout=subprocess.DEVNULL) as spy:
            time.sleep(0.3)
            result = spin()
            spy.send_signal(signal.SIGINT)
        if "level_27" not in (folder / "spy").read_text():
            raise Failure("py-spy did not see the program")
        (folder / "spy").unlink()
        return result

    with (Daemon(folder, f"pt.enabled = false\nsampling.frequency = {RATE}\n") as daemon,
          subprocess.Popen(words("taskset", "-c", CPUS[-1], "/usr/bin/python3", PROGRAM),
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as subject):
        settle(daemon)
        daemon.ctl("pause")
        bare, *others = interleave(31, spin, recorded, spied, lambda: spied("--nonblocking"))
        snapshot = daemon.json("snapshot", f"pid={subject.pid}")["id"]
        if ";level_27;" not in daemon.ctl("export", snapshot, "--format", "folded"):
            raise Failure("itraced did not see the program's calls")
    for name, results in zip(("itraced", "py-spy", "py-spy --nonblocking"), others):
        report(f"{name}: time taken from it", [a[0] - b[0] for a, b in zip(results, bare)], "%",
               at_most=1.5 if name == "itraced" else None)
        done = ratios([each[1] for each in results], [each[1] for each in bare])
        report("  fewer rounds made", [100 * (1 - ratio) for ratio in done], "%")
