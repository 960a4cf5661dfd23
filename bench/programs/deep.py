"""Spins 30 calls deep for each line of its input, and prints the share of its time that
interruptions took, in percent, and the rounds that it made."""

import sys
import time
from collections.abc import Callable

SPAN_NS = 400_000_000
INTERRUPTION_NS = 1000


def spin() -> None:
    clock = time.perf_counter_ns
    began = last = clock()
    lost = rounds = 0
    while last - began < SPAN_NS:
        now = clock()
        if now - last > INTERRUPTION_NS:
            lost += now - last
        last = now
        rounds += 1
    print(100 * lost / (last - began), rounds, flush=True)


# Each is a function of its own, since the recorder reads a recursive one only once.
outermost: Callable[[], None] = spin
for level in range(28):
    names = {"inner": outermost}
    exec(f"def level_{level}(): inner()", names)
    outermost = names[f"level_{level}"]
for _ in sys.stdin:
    outermost()
