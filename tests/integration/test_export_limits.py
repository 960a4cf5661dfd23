"""An export leaves nothing out without a word, and claims nothing that it cannot read."""

import re
import struct

import pytest

import forge
from exports import export
from forge import DISABLE, enable, psb, tip, tsc
from harness import BIN, run

PERFETTO_DEPTH = 512


@pytest.fixture
def program(tmp_path):
    return forge.Program(tmp_path)


def started(program):
    data = forge.PerfData()
    data.name(10, 10, "first")
    data.map(10, program)
    data.switch(10, 0, (0, 0), (10, 10))
    return data


def perfetto_slices(source, folder):
    """How many slices there are, and how deep those of any one track nest."""
    export(source, "perfetto", "-o", folder / "trace")
    with (folder / "trace").open() as trace:
        text = run("protoc", "--decode_raw", stdin=trace).stdout
    events = re.findall(r"8: (\d+)\s+11 {\s+9: ([12])\s+11: (\d+)", text)
    depths, deepest = {}, 0
    for _, kind, track in sorted(events, key=lambda event: int(event[0])):
        depths[track] = depths.get(track, 0) + (1 if kind == "1" else -1)
        assert depths[track] >= 0
        deepest = max(deepest, depths[track])
    assert set(depths.values()) == {0}
    return len(events) // 2, deepest


@pytest.mark.parametrize("how", ["sampled", "called", "returned"])
def test_perfetto_gets_every_frame_of_a_deep_stack(program, tmp_path, how):
    data = started(program)
    if how == "sampled":
        data.sample(100, (10, 10), [program.inner] + [program.after_inner] * 1500)
    elif how == "called":
        data.trace(0, psb(90) + tsc(100) + enable(program.dispatch) + tip(program.dispatch) * 1500
                   + DISABLE)
    else:
        data.trace(0, psb(90) + tsc(100) + enable(program.after_inner)
                   + tip(program.after_inner) * 1500 + DISABLE)
    slices, deepest = perfetto_slices(data.save(tmp_path / "perf.data"), tmp_path)
    assert slices > 1500 and 400 < deepest < PERFETTO_DEPTH


def record_exits(folder, *more):
    recorded = run("perf", "record", "-e", "sched:sched_process_exit", *more, "-g", "-o",
                   folder / "perf.data", "--", "sh", "-c", "/bin/true; /bin/true; /bin/true",
                   check=False)
    if recorded.returncode != 0:
        pytest.skip("perf cannot record a tracepoint here")
    events = run("perf", "script", "-i", folder / "perf.data", "-G", "-F", "event").stdout
    return folder / "perf.data", events.count("sched_process_exit")


def test_folded_counts_the_samples_of_a_tracepoint_as_perf_does(tmp_path):
    source, exits = record_exits(tmp_path)
    folded = export(source, "folded")
    assert sum(int(line.split()[-1]) for line in folded.stdout.splitlines()) == exits > 0
    assert folded.stderr == ""


def test_a_tracepoint_beside_a_profile_is_said_to_be_left_out(tmp_path):
    source, exits = record_exits(tmp_path, "-e", "cpu-clock/period=50000/")
    warning = f"The samples of sched:sched_process_exit are left out ({exits})"
    assert warning in export(source, "folded").stderr
    assert warning in export(source, "chrome").stderr
    assert warning in run(BIN / "itracectl", "show", source).stdout


@pytest.mark.parametrize("stacks, readable", [("dwarf", False), ("fp", True)])
def test_stack_copies_of_another_architecture_are_refused(tmp_path, stacks, readable):
    source = tmp_path / "perf.data"
    if run("perf", "record", "-e", "cpu-clock", "--call-graph", stacks, "-o", source, "true",
           check=False).returncode != 0:
        pytest.skip("perf cannot record here")
    native = struct.pack("<I", 64) + b"x86_64\0\0"
    assert source.read_bytes().count(native) == 1
    source.write_bytes(source.read_bytes().replace(native, native[:4] + b"aarch64\0"))
    result = export(source, "folded", check=False)
    assert (result.returncode == 0) == readable
    assert readable or "recorded on aarch64" in result.stderr
