"""Large and busy machines: how soon a trace stops, what a crash copies, and storms of crashes."""

import itertools
import json
import os
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench import guest
from bench.daemon import Daemon
from bench.figures import Series, interleave, ratios, report
from bench.tools import BIN, MIB, ROOT, compile_program, perf_script, run, wait_for, words
from bench.workloads import CPUS, settle

# For the guest. `start SETTING...` restarts the recording, and `await` waits for a snapshot.
PRELUDE = """PATH=$PATH:/opt/workloads; ulimit -c 0
start() {
  systemctl stop itraced itraced-keeper
  printf '%s\\n' 'memory_limit="50%"' sampling.frequency=29 'trigger.crash.rate="100/min"' \\
    'trigger.request={enabled=true,scope="machine",rate="100/min"}' "$@" >/etc/itraced/conf.d/a.toml
  systemctl start itraced; itracectl snapshot --last 1ms >/dev/null; forget
}
forget() { itracectl delete latest >/dev/null; }
await() { until [ "$(ls /var/lib/itraced/snapshots)" ]; do sleep 0.3; done; }
"""

REQUEST = PRELUDE + """for size in 1M 128M; do
  start "pt.buffer_per_cpu='$size'"
  for round in {0..7}; do for how in library grpc; do
    marked=$(taskset -c 1 marker $how); await
    [ $round = 0 ] || itracectl --json info latest |
      jq -c "{row: \\"$how, $size\\", marked: \\"${marked#* }\\", clock, coverage}"
    forget
  done; done
done
start
echo 160 >/sys/module/pt_model/parameters/rate
taskset -c 1 marker busy >/dev/null 2>&1 &
for round in {0..10}; do for how in library grpc; do
  marked=$(taskset -c 1 marker $how); await
  held=$(itracectl export --format calls latest pid=${marked% *} | grep -c ' marker' || :)
  [ $round = 0 ] || echo "{\\"row\\": \\"$how\\", \\"held\\": $held}"
  forget
done; done"""

CRASH = PRELUDE + """start 'pt.buffer_per_cpu="1M"' 'sampling.buffer_per_cpu="1M"'
echo 160 >/sys/module/pt_model/parameters/rate
for cpu in $(seq 0 $(($(nproc) - 1))); do taskset -c $cpu timeout 1 marker busy || :; done
echo 0 >/sys/module/pt_model/parameters/rate
for round in {0..9}; do
  systemd-run -q -G --wait -p CPUAffinity=1 -p LimitCORE=0 /opt/workloads/crasher || :
  await
  [ $round = 0 ] || itracectl --json status | jq -c .counters
  forget
done"""


def on_model(script: str, folder: Path, cpus: int = 2) -> list[Any]:
    """What a script prints as JSON, in the guest with the package installed."""
    package = run(ROOT / "scripts/package", timeout=3600).splitlines()[-1]
    output = guest.run_in_guest(script, folder, "--install", package, "--cpus", cpus)
    return [json.loads(line) for line in output.splitlines()]


def request(folder: Path) -> None:
    """From a program's request until its CPU's trace stops, in the emulated guest"""
    delays: dict[str, Series] = defaultdict(list)
    held: dict[str, list[bool]] = defaultdict(list)
    for line in on_model(REQUEST, folder):
        if "held" in line:
            held[line["row"]].append(line["held"] > 0)
            continue
        (end,) = [int(span["end_ns"]) for span in line["coverage"]
                  if (span["source"], span["cpu"]) == ("pt", 1)]
        asked = int(line["marked"]) - int(line["clock"]["monotonic_ns"])
        delays[line["row"]].append((end - int(line["clock"]["perf_ns"]) - asked) / 1e6)
    for how, found in held.items():
        small, large = delays[f"{how}, 1M"], delays[f"{how}, 128M"]
        report(f"{how}, with rings of 1M", small, "ms")
        report("  of 128M", large, "ms")
        report("  growth", statistics.median(large) / statistics.median(small), "x", at_most=1.5)
        report("  in time for 4M at 160 MB/s", 100 * statistics.mean(found), "%", at_least=100)


def compare_sizes(labels: list[tuple[str, str, float | None]], few: list[Series],
                  many: list[Series], larger: int) -> None:
    for (label, unit, limit), small, large in zip(labels, zip(*few), zip(*many), strict=True):
        report(label, list(small), unit)
        report(f"  on {larger}", list(large), unit)
        report("  growth", statistics.median(large) / statistics.median(small), "x", at_most=limit)


def crash_simulated(_: Path) -> None:
    """A crash of one process among busy CPUs, simulated: 16 CPUs, and 256"""
    few, many = ([list(map(float, line.split()))
                  for line in run(BIN / "itraced-simulate-crash", cpus).splitlines()]
                 for cpus in (16, 256))
    compare_sizes([("traces stopped", "", 1), ("copied", "MiB", 1),
                   ("until the crashed CPU records again", "ms", 1.5),
                   ("CPU time of all threads", "ms", None)], few, many, 256)


def crash_guest(folder: Path) -> None:
    """A crash of one service, in the emulated guest: 2 CPUs, and 16"""
    few, many = ([[int(line["last_stop_bytes"]) / MIB, int(line["last_stop_ns"]) / 1e6]
                  for line in on_model(CRASH, folder, cpus)] for cpus in (2, 16))
    compare_sizes([("trace copied", "MiB", 1), ("longest stop", "ms", 1.5)], few, many, 16)


def crash_storm(folder: Path) -> None:
    """Crashes of 50 programs at once, and a program's history beside three crash loops"""
    storm, worker = compile_program("storm.c", folder), compile_program("words.cc", folder)
    config = 'trigger.crash = {scope = "process", rate = "3/min"}\nsampling.buffer_per_cpu = "64M"'
    names = (folder / f"program{number}" for number in itertools.count())

    def saved(pids: set[int]) -> list[Any]:
        return [entry for entry in daemon.json("list")["snapshots"]
                if entry["trigger"].get("pid") in pids]

    def samples(loops: int) -> float:
        """For each second that the program has had a CPU."""
        with ExitStack() as stack:
            for _ in range(loops):
                stack.callback(stack.enter_context(subprocess.Popen(words(storm, "loop"))).kill)
            time.sleep(1)
            victim = subprocess.Popen(words("prlimit", "--core=0", shutil.copy(worker, next(names)),
                                            "seconds", 2, "crash"))
            used = os.wait4(victim.pid, 0)[2]
            wait_for(lambda: saved({victim.pid}), "the snapshot")
        found = run(*perf_script(Path(saved({victim.pid})[0]["path"]), "-G", "-F", "pid"))
        time.sleep(3)
        return found.split().count(str(victim.pid)) / float(used.ru_utime + used.ru_stime)

    with Daemon(folder / "together") as daemon:
        settle(daemon)
        signal, release = os.pipe()
        crowd = [subprocess.Popen(words(shutil.copy(storm, next(names)), "wait"), stdin=signal)
                 for _ in range(50)]
        os.close(signal)
        time.sleep(2)
        began = time.monotonic()
        os.close(release)
        pids = {process.pid for process in crowd if process.wait()}
        daemon.ctl("snapshot", "--last", "1ms")  # It waits for all before it.
        report("snapshots of the 50", len(saved(pids)), "", at_least=50)
        report("until the last is durable", time.monotonic() - began, "s")
        report("gaps that status lists", len(daemon.json("status")["losses"]), "", at_most=0)
    with Daemon(folder / "loops", config) as daemon:
        settle(daemon)
        alone, beside = interleave(5, lambda: samples(0), lambda: samples(3))
    report("samples kept beside the loops", [100 * share for share in ratios(beside, alone)], "%",
           at_least=90)


def idle(folder: Path) -> None:
    """Timer interrupts of an idle CPU"""
    def interrupts() -> int:
        (line,) = [line for line in Path("/proc/interrupts").read_text().splitlines()
                   if line.split()[0] == "LOC:"]
        return int(line.split()[1 + CPUS[-1]])

    def rate(command: str) -> float:
        daemon.ctl(command)
        before = interrupts()
        time.sleep(1)
        return interrupts() - before

    with Daemon(folder) as daemon:
        settle(daemon)
        paused, recording = interleave(5, lambda: rate("pause"), lambda: rate("resume"))
    report("a second, while paused", paused, "")
    report("a second, while recording", recording, "")
