"""Interleaved measurements, and how they are printed."""

import statistics
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
Series = list[float]


class Skipped(Exception):
    """This machine cannot give the figure."""


def interleave(rounds: int, *contenders: Callable[[], T],
               before: Callable[[], object] = lambda: None) -> list[list[T]]:
    """Each contender's results. They take turns at going first, after `before`."""
    results: list[list[T]] = [[] for _ in contenders]
    for turn in range(rounds):
        before()
        for step in range(len(contenders)):
            index = (turn + step) % len(contenders)
            results[index].append(contenders[index]())
    return results


def ratios(above: Series, below: Series) -> Series:
    """Round by round, so that a slow spell of the machine cancels out."""
    return [a / b for a, b in zip(above, below, strict=True)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def report(label: str, values: Series | float, unit: str, *, at_most: float | None = None,
           at_least: float | None = None) -> None:
    """Prints the median with its quartiles, and how it stands against the target."""
    series = values if isinstance(values, list) else [values]
    low = median = high = statistics.median(series)
    spread = verdict = ""
    if len(series) > 1:
        low, _, high = statistics.quantiles(series, method="inclusive")
        spread = f"({number(low)} to {number(high)})"
    for name, target, sign in (("at most", at_most, 1), ("at least", at_least, -1)):
        if target is not None:
            verdict = f"{name} {target:g}: {'met' if sign * median <= sign * target else 'MISSED'}"
            verdict += ", within the spread" if low < target < high else ""
    print(f"  {label:<46}{number(median):>8} {unit:<4}{spread:<22}{verdict}".rstrip(), flush=True)
