"""Every frame that gdb finds in a core is ours too, in the same order."""

import json
from pathlib import Path

import pytest

from awkward import report
from harness import PROGRAMS, run
from subjects import triggered

BUILDS = ["gcc -O0 -g", "gcc -O1 -g", "gcc -O2 -g", "gcc -O3 -g -flto", "gcc -O2 -g -static",
          "gcc -O2 -s", "gcc -O2 -static -s", "gcc -O2 -g -m32",
          "gcc -O2 -fno-asynchronous-unwind-tables",
          "gcc -O2 -fno-asynchronous-unwind-tables -DCOLD", "clang -O0 -g", "clang -O2 -g",
          "clang -O3 -g -flto -fuse-ld=lld", "musl-gcc -O2 -g", "musl-gcc -O1 -g -static"]
WAYS = ["null", "tail", "big", "deep", "strlen", "callback", "handler", "assert", "null thread"]

CONFIG = '[trigger.crash]\nrate = "1000/min"\nscope = "process"\n'


def is_same(theirs, ours):
    # A caller's address is inside its call, and gdb's just after.
    if theirs["on_stack"]:
        return not ours.get("inlined") and theirs["pc"] - int(ours["address"]) in (0, 1)
    return ours["function"].split(".")[0].lstrip("_").removeprefix("GI_").lstrip("_") == (
        theirs["name"].lstrip("_").removeprefix("GI_").lstrip("_"))


@pytest.mark.parametrize("build", BUILDS)
def test_each_way_to_die(daemon, scratch, build):
    run(*build.split(), "-pthread", PROGRAMS / "chain.c", "-o", scratch / "chain")
    for way in WAYS:
        output = run("prlimit", "--core=0", "gdb", "-nx", "-batch", "-x",
                     Path(__file__).with_name("gdb_frames.py"), "--args", "./chain", *way.split(),
                     cwd=scratch).stdout
        judge = json.loads(output.partition("\nFOUND")[2])
        stack = report(triggered(daemon, judge["pid"]), "--full")["stack"]
        ours = iter([frame for frame in stack["frames"] for _ in range(frame["repeats"])])
        assert judge["frames"]
        for frame in judge["frames"]:
            assert any(is_same(frame, own) for own in ours), (way, frame, judge, stack)
        # gdb does not always get so far.
        names = [frame["function"].split(".")[0] for frame in stack["frames"]]
        assert "-s" in build.split() or "inner middle" in " ".join(names), (way, names)
        assert not stack.get("incomplete"), (way, names)
