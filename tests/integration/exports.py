"""Runs `itracectl export`, and reads what it writes."""

import os
from collections import defaultdict
from pathlib import Path

import pytest

from harness import BIN, ROOT, run


def export(source, format, *arguments, **options):
    return run(BIN / "itracectl", "export", source, "--format", format, *arguments, **options)


def lines(source, format, *arguments):
    return export(source, format, *arguments).stdout.splitlines()


def instructions(source, *arguments):
    """Each thread's addresses, with "gap" for a gap."""
    threads = defaultdict(list)
    for line in lines(source, "instructions", *arguments):
        first, second, *_ = line.split()
        if first != "#":
            threads[int(first)].append(int(second, 16))
        elif second.isdigit():
            threads[int(second)].append("gap")
    return dict(threads)


def real_file(name):
    """A file that others made, and that the project does not carry."""
    for folder in os.environ.get("ITRACE_REAL_TRACES"), ROOT.parent / "shared" / "real-traces":
        if folder and (Path(folder) / name).exists():
            return Path(folder) / name
    pytest.skip(f"{name} is not in ITRACE_REAL_TRACES")


def assert_nested(events):
    """Chrome's slices on one track must lie strictly within or beside one another."""
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            tracks[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    assert tracks
    for slices in tracks.values():
        ends = []
        for start, end in sorted(slices):
            while ends and ends[-1] < start:
                ends.pop()
            assert start < end and (not ends or end < ends[-1])
            ends.append(end)
