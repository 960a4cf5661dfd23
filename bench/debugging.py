"""The decoder beside libipt, and what `itracectl debug` takes and recovers."""

import json
import re
import time
from pathlib import Path

from bench import guest
from bench.figures import interleave, ratios, report
from bench.reading import ITRACECTL, ONE_CORE
from bench.scaling import simulate
from bench.tools import BIN, MIB, ROOT, Failure, run

JUDGES = BIN.parent / "tests" / "bin"
CLOCK = ("-ex", "python import time; print('clock', time.time())")


def count(folder: Path) -> None:
    """Counting a trace's instructions on one core, beside libipt's block decoder"""
    trace = guest.recorded_trace() / "perf.data"
    rounds = [json.loads(run(*ONE_CORE, JUDGES / "judge-decoder", "race", trace)) for _ in range(9)]
    if any(each["ours"] != each["theirs"] for each in rounds):
        raise Failure(f"the decoders count differently: {rounds[0]}")
    ours, theirs = ([each[key] / 1e6 for each in rounds] for key in ("our_ns", "their_ns"))
    report(f"{rounds[0]['ours']:,} instructions", ours, "ms")
    report("libipt", theirs, "ms")
    report("speed over libipt's", ratios(theirs, ours), "x", at_least=4)


def debug(folder: Path) -> None:
    """gdb's prompt and a step back over a call, on simulated machines of 2 and 64 CPUs"""
    def session(snapshot: Path) -> tuple[float, float]:
        began = time.time()
        text = run(*ONE_CORE, ITRACECTL, "debug", snapshot, "--", "-batch", "-nx", *CLOCK,
                   "-ex", "reverse-nexti 24", *CLOCK, "-ex", "info symbol $pc")
        if not text.splitlines()[-1].startswith("simulated_loop "):
            raise Failure(f"gdb did not step back:\n{text}")
        prompt, stepped = map(float, re.findall(r"clock (\S+)", text))
        return 1000 * (prompt - began), 1000 * (stepped - prompt)

    small, large = (simulate(folder / str(cpus), cpus, 4096, 256)[0] for cpus in (2, 64))
    for path, times in zip((small, large),
                           interleave(9, lambda: session(small), lambda: session(large))):
        size = (path / "perf.data").stat().st_size / MIB
        report(f"to the prompt, {size:.0f} MiB", [each[0] for each in times], "ms", at_most=1000)
        report("  the first step back", [each[1] for each in times], "ms", at_most=100)


def values(folder: Path) -> None:
    """The share of the general registers that is recovered before a crash"""
    for level in "-O0", "-O2":
        program = folder / f"bookkeeper{level}"
        run("c++", level, "-g", ROOT / "tests/integration/programs/bookkeeper.cc", "-o", program)
        for mode, rounds in ("ledger", 140), ("library", 10):
            found = json.loads(run(JUDGES / "judge-values", program, mode, rounds))
            if found["wrong"]:
                raise Failure(f"{found['wrong']} values are wrong")
            for length in 1000, 100_000:
                report(f"{mode} at {level}, the last {length:,} instructions",
                       100 * found[f"registers_{length}"], "%")
