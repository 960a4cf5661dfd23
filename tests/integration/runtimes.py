"""Finds the runtimes that scripts/install-deps has installed, and reads stacks in their terms."""

import os
from collections import Counter
from pathlib import Path

import pytest

from exports import lines
from harness import BIN, run
from subjects import launch, triggered

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "itraced"
CONFIG = '[trigger.crash]\nrate = "1000/min"\nscope = "process"\n'


def installed(folder, program):
    """Debian's program, or the one from conda-forge in that folder."""
    path = Path("/usr/bin") / program if folder == "debian" else CACHE / folder / "bin" / program
    if not path.exists():
        pytest.skip(f"{path} is not installed")
    return path


def calls(stack, language, own=False):
    """(function, line) for each frame of the language, innermost first."""
    return [(frame["function"], frame["line"]) for frame in stack.get("frames", [])
            if frame["language"] == language and not (own and frame["runtime"])
            for _ in range(frame["repeats"])]


def sampled(snapshot, *match):
    """How many samples have each stack, outermost first."""
    counts = Counter()
    for line in lines(snapshot["path"], "folded", *match):
        stack, count = line.rsplit(" ", 1)
        counts[tuple(stack.split(";")[1:])] += int(count)
    return counts


def show(snapshot, *arguments):
    text = run(BIN / "itracectl", "show", snapshot["path"], *arguments).stdout
    print(text)
    return text


def crash(daemon, *command, **options):
    """Runs a program to its crash, and gives the snapshot and its standard error."""
    with (daemon.folder / "stderr").open("w+") as errors:
        process = launch(*command, stderr=errors, **options)
        process.wait(120)
        errors.seek(0)
        return triggered(daemon, process.pid), errors.read()
