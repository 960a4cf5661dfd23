"""How fast snapshots are read."""

import json
from pathlib import Path

from bench import guest
from bench.daemon import Daemon
from bench.figures import interleave, ratios, report
from bench.scaling import simulate
from bench.timing import Cost, cpus, peaks, timed, walls
from bench.tools import BIN, MIB, ROOT, Failure, perf_script, run, wait_for, words
from bench.workloads import CPUS, keep_busy

ITRACECTL = BIN / "itracectl"
ONE_CORE = words("taskset", "-c", CPUS[-1])


def summary(source: Path) -> dict[str, str]:
    parsed: dict[str, str] = json.loads(run(ITRACECTL, "--json", "show", "--summary", source))
    return parsed


def report_times(label: str, costs: list[Cost]) -> None:
    report(label, walls(costs), "ms")
    report("  its CPU time", cpus(costs), "ms")


def calls(folder: Path) -> None:
    """PT to calls and returns as text"""
    trace = guest.recorded_trace()
    export = words(ITRACECTL, "export", trace / "perf.data", "--format", "calls", "--jobs")
    script = perf_script(trace, "--itrace=cr")
    # The same work: each must find the same calls and returns, but for those at the trace's edges.
    lines = [run(*command).count("\n") for command in ([*export, "1"], script)]
    if abs(lines[0] / lines[1] - 1) > 0.05:
        raise Failure(f"itracectl printed {lines[0]} lines, and perf {lines[1]}")
    print(f"  ({int(summary(trace / 'perf.data')['instructions']):,} instructions; "
          f"{lines[0]:,} lines, and {lines[1]:,} from perf)")
    one, two, peer = interleave(7, lambda: timed(*ONE_CORE, *export, 1), lambda: timed(*export, 2),
                                lambda: timed(*ONE_CORE, *script))
    report_times("itracectl export, one core", one)
    report_times("itracectl export, two cores", two)
    report_times("perf script --itrace=cr", peer)
    report("speed over perf's", ratios(walls(peer), walls(one)), "x", at_least=15)
    report("two cores over one", ratios(walls(one), walls(two)), "x", at_least=1.7)


def crash_snapshot(folder: Path, times: int) -> Path:
    """A real crash with all CPUs busy, and `times` as many samples as the default rings hold."""
    config = f"""memory_limit = "50%"
        pt.enabled = false
        sampling = {{ frequency = {499 * times}, buffer_per_cpu = "{8 if times == 1 else 128}M" }}
        trigger.crash = {{ match = ["exe={folder}/words"], scope = "machine" }}"""
    with Daemon(folder / f"times-{times}", config) as daemon:
        keep_busy(folder, 2, crash=True)
        wait_for(lambda: daemon.json("list")["snapshots"], "the crash's snapshot")
        return Path(daemon.json("info", "latest")["path"])


def build_snapshot(folder: Path) -> Path:
    """The whole machine while every CPU compiles: several large programs, and deep stacks."""
    source = ROOT / "bench/programs/words.cc"
    script = f"for _ in 1 2 3; do c++ -O2 -g {source} -o {folder}/build/$$-$0; done"
    with Daemon(folder / "build", "pt.enabled = false") as daemon:
        run("sh", "-c", "".join(f"sh -c '{script}' {cpu} & " for cpu in CPUS) + "wait")
        return Path(daemon.json("snapshot")["path"])


def folded(folder: Path) -> None:
    """Samples with DWARF stacks to folded stacks, on one core"""
    for what, path, known in (("one program", crash_snapshot(folder, 1), "count_words"),
                              ("one program", crash_snapshot(folder, 10), "count_words"),
                              ("compilers", build_snapshot(folder), "toplev::main")):
        export = words(*ONE_CORE, ITRACECTL, "export", path, "--format", "folded")
        script = [*ONE_CORE, *perf_script(path)]
        if not all(known in run(*command) for command in (export, script)):
            raise Failure("the stacks were not unwound")
        ours, peer = interleave(7, lambda: timed(*export), lambda: timed(*script))
        report_times(f"itracectl, {int(summary(path)['samples']):,} samples of {what}", ours)
        report_times("perf script --no-inline", peer)
        report("speed over perf's", ratios(walls(peer), walls(ours)), "x", at_least=5)


def show(folder: Path) -> None:
    """`show` of a crash, from starting the program to its whole output"""
    kinds = {
        "samples": [crash_snapshot(folder, times) for times in (1, 10)],
        "simulated PT": [simulate(folder / f"pt-{times}", 2, 4096 * times, 256)[0]
                         for times in (1, 10)],
    }
    for kind, (usual, large) in kinds.items():
        if not all("SIGSEGV" in run(ITRACECTL, "show", path) for path in (usual, large)):
            raise Failure("the crash was not shown")
        small, big = interleave(11, lambda: timed(ITRACECTL, "show", usual),
                                lambda: timed(ITRACECTL, "show", large))
        sizes = [(path / "perf.data").stat().st_size / MIB for path in (usual, large)]
        report(f"{kind}, {sizes[0]:.0f} MiB", walls(small), "ms", at_most=300)
        report("  its peak memory", peaks(small), "MiB")
        report(f"{kind}, {sizes[1]:.0f} MiB", walls(big), "ms")
        report("  its peak memory", peaks(big), "MiB")
        report("the larger over the smaller", ratios(walls(big), walls(small)), "x", at_most=2)
