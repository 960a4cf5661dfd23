"""Cgroups of a test's own, in the unified hierarchy."""

import os
import secrets
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import run, wait_for


def cgroup_root():
    mounts = run("findmnt", "-n", "-o", "TARGET", "-t", "cgroup2", check=False).stdout.split()
    if not mounts or not os.access(mounts[0], os.W_OK):
        pytest.skip("no writable unified cgroup hierarchy")
    return Path(mounts[0])


def current_cgroup():
    return Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()


@contextmanager
def in_new_cgroup():
    """What is started meanwhile has budgets for the stacks of its waits that nobody has spent."""
    parent = cgroup_root() / current_cgroup()
    child = parent / secrets.token_hex(8)

    def vacate():
        for pid in (child / "cgroup.procs").read_text().split():
            with suppress(ProcessLookupError):
                (parent / "cgroup.procs").write_text(pid)
        return "populated 0" in (child / "cgroup.events").read_text()

    child.mkdir()
    try:
        (child / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        wait_for(vacate, "the cgroup to be empty")
        child.rmdir()
