"""scripts/demo, as the README has a new user run it."""

import os
from pathlib import Path

import pytest

from harness import ROOT, run


def command_lines():
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            yield file.read_text(errors="replace")
        except OSError:
            pass


@pytest.mark.skipif(os.geteuid() != 0, reason="recording every CPU needs root")
def test_the_demo_shows_its_crash_and_leaves_nothing_behind(scratch):
    shown = run(ROOT / "scripts/demo", "--no-build", cwd="/", timeout=600,
                env={**os.environ, "TMPDIR": str(scratch)}).stdout
    for expected in ["SIGSEGV", "shop::add_to_account", "shop::check_out", "shop.cc:", "audit"]:
        assert expected in shown
    assert not list(scratch.iterdir())
    assert not [line for line in command_lines() if str(scratch) in line]
