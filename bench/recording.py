"""What recording costs."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from bench import guest, usage
from bench.daemon import Daemon
from bench.figures import Skipped, interleave, ratios, report
from bench.peer import PerfRecord
from bench.timing import Caller, timed, walls, write_and_sync
from bench.tools import BIN, MIB, Failure, compile_program, run
from bench.workloads import CPUS, keep_busy, private_mib, recorder_cpu_seconds, settle

NO_PT = "pt.enabled = false\n"


def while_resumed(daemon: Daemon, measure: Callable[[], float]) -> float:
    daemon.ctl("resume")
    time.sleep(0.05)
    result = measure()
    daemon.ctl("pause")
    return result


def overhead(folder: Path) -> None:
    """Cost to a busy core: the time that interruptions take from a spinning thread"""
    program = compile_program("spin.c", folder)

    def spin() -> float:
        time.sleep(0.05)
        return float(run("taskset", "-c", CPUS[-1], program, 0.4))

    def under_perf() -> float:
        perf.tell("enable")
        taken = spin()
        perf.tell("disable")
        return taken

    with Daemon(folder, NO_PT) as daemon, PerfRecord(folder, "8M") as perf:
        settle(daemon)
        daemon.ctl("pause")
        perf.tell("disable")
        bare, ours, peer = interleave(31, spin, lambda: while_resumed(daemon, spin), under_perf)
    report("with no recorder", bare, "%")
    report("added by itraced", [a - b for a, b in zip(ours, bare)], "%", at_most=1)
    report("added by perf record", [a - b for a, b in zip(peer, bare)], "%")
    report("itraced's less perf's", [a - b for a, b in zip(ours, peer)], "%", at_most=0)


def pt_overhead(folder: Path) -> None:
    """Cost of Intel PT to a C++ program"""
    if not guest.HAS_PT:
        raise Skipped("this machine has no Intel PT, and the model says nothing about its cost")
    program = compile_program("words.cc", folder)

    def work(*prefix: str) -> float:
        output = run(*prefix, "/usr/bin/time", "-f", "%e", "-o", "/dev/stdout",
                     "taskset", "-c", CPUS[-1], program, "rounds", 10000)
        return float(output)

    def under_perf() -> float:
        return work(*daemon.command("lend", "--"), "perf", "record", "-q", "-a", "-N", "-B", "-S",
                    "-e", "intel_pt//u", "-m,4M", "-o", str(folder / "peer.data"), "--")

    only_pt = ("pt.enabled = true\nsampling.enabled = false\nscheduler.enabled = false\n"
               "waits.enabled = false")
    with Daemon(folder, only_pt) as daemon:
        settle(daemon)
        daemon.ctl("pause")
        bare, ours, peer = interleave(9, work, lambda: while_resumed(daemon, work), under_perf)
    report("slower under itraced", [100 * (ratio - 1) for ratio in ratios(ours, bare)], "%")
    report("slower under perf record", [100 * (ratio - 1) for ratio in ratios(peer, bare)], "%")


def rest(folder: Path) -> None:
    """Daemon and keeper at rest"""
    window, ours, peer = 10, [], []
    with Daemon(folder) as daemon, PerfRecord(folder, "8M") as perf:
        keep_busy(folder, 2.5)
        daemon.ctl("snapshot")
        settle(daemon)
        records = daemon.counter("sideband_records")
        for _ in range(3):
            before = recorder_cpu_seconds(daemon), usage.cpu_seconds(perf.process.pid)
            time.sleep(window)
            ours.append(100 * (recorder_cpu_seconds(daemon) - before[0]) / window)
            peer.append(100 * (usage.cpu_seconds(perf.process.pid) - before[1]) / window)
        report("forks, execs and mappings meanwhile", daemon.counter("sideband_records") - records,
               "")
        report("itraced: share of a core", ours, "%", at_most=0.1)
        report("itraced: private memory", private_mib(daemon), "MiB", at_most=30)
        report("perf record: share of a core", peer, "%")
        report("perf record: private memory", usage.anonymous_bytes(perf.process.pid) / MIB, "MiB")


def storm(folder: Path) -> None:
    """Daemon and keeper in a storm of fork and exec on every CPU"""
    program, count = compile_program("storm.c", folder), 5000
    script = f"{program} {count} & " * len(CPUS) + "wait"
    shares, rates, memory = [], [], []
    with Daemon(folder) as daemon:
        settle(daemon)
        for _ in range(5):
            before = recorder_cpu_seconds(daemon)
            cost = timed("sh", "-c", script)
            memory.append(private_mib(daemon))
            time.sleep(0.3)  # What it has put off counts too.
            shares.append(100 * 1000 * (recorder_cpu_seconds(daemon) - before) / cost.cpu_ms)
            rates.append(1000 * count * len(CPUS) / cost.wall_ms)
        if daemon.counter("sideband_records") < 5 * count * len(CPUS):
            raise Failure("the daemon did not see the storm")
        report("programs started a second", rates, "")
        report("share of the storm's CPU time", shares, "%", at_most=3)
        report("lost records", daemon.counter("lost_records"), "", at_most=0)
        report("most private memory", max(memory), "MiB")


def faults(folder: Path) -> None:
    """Cost to a fault that its program recovers from"""
    program = compile_program("faults.c", folder)

    def measure() -> float:
        return float(run(program)) / 1000

    def recorded() -> float:
        with Daemon(folder / "daemon", NO_PT) as daemon:
            settle(daemon)
            return measure()

    bare, ours = interleave(5, measure, recorded)
    report("a fault with no recorder", bare, "us")
    report("  added by itraced", [a - b for a, b in zip(ours, bare)], "us", at_most=5)


def race_perf(folder: Path, config: str, rounds: int, at_most: float | None) -> None:
    sizes: list[float] = []

    def dump() -> float:
        took, size = perf.dump()
        sizes.append(size / MIB)
        return took

    def our_size() -> int:
        return int(daemon.json("info", "latest")["perf_data_bytes"])

    with (Daemon(folder, NO_PT + 'sampling.buffer_per_cpu = "4M"\n' + config) as daemon,
          PerfRecord(folder, "4M") as perf):
        keep_busy(folder, 1.2)
        caller = Caller(daemon)
        settle(daemon)
        size = our_size()
        ours, peer, disk = interleave(
            rounds, caller.snapshot, dump, lambda: write_and_sync(folder / "plain", size),
            before=lambda: keep_busy(folder, 1.2))
        report(f"itraced, {our_size() / MIB:.1f} MiB, synced", ours, "ms")
        deletions = [timed(*daemon.command("delete", "latest")) for _ in range(5)]
    report(f"perf record, {sizes[-1]:.1f} MiB, not synced", peer, "ms")
    report("plain write and fsync of as many bytes", disk, "ms")
    report("itraced's time over perf's", ratios(ours, peer), "x", at_most=at_most)
    report("deleting one, as a full store must first", walls(deletions), "ms")


def snapshot(folder: Path) -> None:
    """Request to durable snapshot, with full sampling rings of 4 MiB"""
    race_perf(folder / "equal", "scheduler.enabled = false\nwaits.enabled = false", 31,
              at_most=0.5)
    print("  (and with the rings of the scheduler and of waits, which perf has no equal of)")
    race_perf(folder / "more", "", 15, at_most=None)


# For a real machine and the guest alike. It prints "STOP_NS MEMCPY_NS BYTES" for each round.
STOP = r"""set -e; cd "$(mktemp -d)"; cp {shared}/* . 2>/dev/null || true
export ITRACE_SOCKET=$PWD/run/itraced.sock
printf '%s\n' pt.enabled=true dbus.enabled=false 'memory_limit="50%"' 'store.keep_free="1M"' \
  'store.max_size="90%"' 'store.max_age="1s"' 'code.max_file_size="1M"' >config.toml
./itraced --config config.toml --runtime-dir run --state-dir state 2>log & daemon=$!
trap 'kill $daemon; wait; rm -rf "$PWD"' EXIT
counter() {{ ./itracectl --json status | sed -n "s/.*\"$1\": *\"\([0-9]*\).*/\1/p"; }}
until ./itracectl status >/dev/null 2>&1; do
  kill -0 $daemon || {{ cat log >&2; exit 1; }}
  sleep 1
done
for try in $(seq 30); do
  fillers=
  for cpu in $(seq 0 $(($(nproc) - 1))); do
    taskset -c $cpu timeout 5 {stepped} ./copy fill & fillers="$fillers $!"
  done
  wait $fillers || true
  ./itracectl snapshot --last 1ms >/dev/null
  [ "$(counter last_stop_bytes)" -lt $(($(nproc) << 22)) ] || break
done
for round in $(seq 11); do
  ./itracectl snapshot --last 1ms >/dev/null
  bytes=$(counter last_stop_bytes)
  echo "$(counter last_stop_ns) $(./copy "$bytes") $bytes"
done"""


def stop(folder: Path) -> None:
    """Time that the PT rings are stopped for a snapshot; the other rings never are"""
    compile_program("copy.c", folder)
    for name in ("itraced", "itraced-analyst", "itraced-keeper", "itraced-saver", "itracectl"):
        shutil.copy(BIN / name, folder)
        run("strip", folder / name)
    if guest.HAS_PT:
        output = run("bash", "-c", STOP.format(shared=folder, stepped=""))
    else:
        print("  (in the emulated guest, on the PT model: only the ratio means anything)")
        output = guest.run_in_guest(STOP.format(shared="/mnt/host", stepped=guest.STEPPED), folder)
    stopped, copied, sizes = ([float(line.split()[column]) for line in output.splitlines()]
                              for column in range(3))
    report(f"longest stop, {sizes[-1] / MIB:.1f} MiB in all", [ns / 1e6 for ns in stopped], "ms")
    report("memcpy of as many bytes", [ns / 1e6 for ns in copied], "ms")
    report("stop over memcpy", ratios(stopped, copied), "x", at_most=1.5)
