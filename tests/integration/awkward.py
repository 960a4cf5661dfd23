"""Runs programs/awkward.c, and asks `show` about it."""

import json
import subprocess
from contextlib import contextmanager

from harness import BIN, compile_program, run
from subjects import launch

CONFIG = '[trigger.crash]\nmatch = ["exe=*/itrace-*"]\nrate = "100/min"\nscope = "process"\n'


def build(folder, name="awkward", *flags):
    return compile_program("awkward.c", folder / name, *flags)


@contextmanager
def ready(*command, **options):
    """A program that has come to its meet(). communicate() lets it go on."""
    with launch(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield process
        finally:
            process.kill()


def report(snapshot, *arguments):
    return json.loads(run(BIN / "itracectl", "--json", "show", snapshot["path"], *arguments).stdout)


def functions(snapshot):
    return [frame["function"] for frame in report(snapshot)["stack"]["frames"]]


def fill_scheduler_ring(cpu):
    run("taskset", "-c", cpu, "perf", "bench", "sched", "pipe", "-T", "-l", "20000")
