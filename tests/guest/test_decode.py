"""Our decoder on traces of real programs from the PT model, judged by stock perf."""

import json
import os
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from vm import image, workloads
from vm.perf import Recording, add_clock_ratio

BUILD = Path(os.environ.get("ITRACE_BUILD_DIR", image.GUEST_DIR.parents[1] / "build"))
STAGES = "exception longjmp signal fault dlopen threads swapcontext tail_call fork".split()


@pytest.fixture
def record(guest, request):
    """record(options, command) gives stock perf's recording and what the command printed."""
    def run(options, command):
        name = "".join(filter(str.isalnum, request.node.name)) + ".data"
        result = guest.run(f"""PATH=/opt/workloads:$PATH
            perf --buildid-dir /tmp/code record -q --no-bpf-event -o /tmp/{name} \\
                {options} -- {command}
            cp -f /tmp/{name} /sys/bus/event_source/devices/intel_pt/tsc_art_ratio /mnt/host
            mkdir -p /mnt/host/buildid; cp -RLn /tmp/code/.build-id /mnt/host/buildid""")
        add_clock_ratio(guest.shared / name, (guest.shared / "tsc_art_ratio").read_text())
        return Recording(guest.shared / name, guest.shared / "buildid"), result.stdout
    return run


def export(source, format, *arguments):
    return subprocess.run([BUILD / "bin" / "itracectl", "export", source, "--format", format,
                           *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def by_thread(text):
    threads = defaultdict(list)
    for line in text.splitlines():
        if not line.startswith("#") and "trace error" not in line:
            tid, address = line.split()
            threads[int(tid)].append(int(address, 16))
    return threads


def assert_same_as_libipt(recording):
    result = subprocess.run([BUILD / "tests/bin/judge-decoder", "compare", recording.data, "1000"],
                            stdout=subprocess.PIPE, check=True)
    found = json.loads(result.stdout)
    assert found["instructions"] > 10000 and found["differences"] == 0


def assert_same_as_perf(recording):
    ours = by_thread(export(recording.data, "instructions"))
    theirs = by_thread(recording.script("--itrace=i1i", "--hide-call-graph", "-F", "tid,ip"))
    assert ours.keys() == theirs.keys() and sum(map(len, ours.values())) > 10000
    assert [tid for tid in ours if ours[tid] != theirs[tid]] == []


def gaps(source):
    return [line for line in export(source, "calls").splitlines() if line.startswith("#")]


def depths(source, tid):
    """For each function, its depth below main at each of its calls, by counting lines."""
    found = defaultdict(list)
    stack = []
    for line in export(source, "calls", f"tid={tid}").splitlines():
        _, _, verb, name = line.split(maxsplit=3)
        if verb == "call":
            found[name].append(len(stack) - stack.index("main") if "main" in stack else None)
            stack.append(name)
        elif verb == "return" and "main" in stack:
            assert stack.pop() == name
    return found


@pytest.mark.parametrize("options", [
    "-e intel_pt//u -a -Se", "-e intel_pt/cyc,psb_period=0/u", "-e intel_pt/noretcomp/u"])
@pytest.mark.essential
def test_a_program_that_does_everything(record, options):
    recording, output = record(options, "gauntlet")
    assert_same_as_perf(recording)
    assert_same_as_libipt(recording)
    assert gaps(recording.data) == []
    found = depths(recording.data, int(output))
    assert [found[f"after_{stage}"] for stage in STAGES] == [[1]] * len(STAGES)
    assert found["gauntlet::throw_from"] == found["jump_from"] == [2, 3, 4, 5]
    assert found["gauntlet::Guard::~Guard"] == [6, 5, 4, 3]
    assert found["plugin_entry"] == [2]
    assert len(found["on_signal"]) == 2 and len(found["fiber_main"]) == 1
    for format in "calls", "instructions", "chrome":
        assert len({export(recording.data, format, "--jobs", jobs) for jobs in "135"}) == 1


@pytest.mark.parametrize("flags", [[], ["-static"]], ids=["dynamic", "static"])
def test_depth_agrees_with_the_programs_own_unwinder(guest, record, tmp_path, flags):
    program = tmp_path / f"tangle{len(flags)}"
    image.run_tool("gcc", "-O1", "-mno-red-zone", "-c", workloads.SOURCES / "stepped.c",
                   "-o", tmp_path / "stepped.o")
    image.run_tool("g++", "-O2", *flags, workloads.SOURCES / "tangle.cpp", tmp_path / "stepped.o",
                   "-o", program)
    guest.run(f"cp {guest.put(program)} /tmp")
    recording, output = record("-e intel_pt//u", f"/tmp/{program.name}")
    pid, *expected = map(int, output.split())
    assert [depth - 1 for depth in depths(recording.data, pid)["checkpoint"]] == expected
    assert max(expected) > 5


@pytest.mark.essential
def test_threads_that_change_cpu(record, tmp_path):
    recording, output = record("-e intel_pt//u -a -Se", "threads 40")
    assert_same_as_perf(recording)
    assert gaps(recording.data) == []
    events = json.loads(export(recording.data, "chrome"))["traceEvents"]
    calls = Counter((event["tid"], event["name"]) for event in events if event["ph"] == "X")
    for function, tid in workloads.thread_owners(output).items():
        assert {owner for owner, name in calls if name == function} == {tid}
        assert calls[tid, "leaf"] == 40 * 50
    export(recording.data, "lldb", "-o", tmp_path / "bundle")
    assert by_thread(export(tmp_path / "bundle", "instructions")) == by_thread(
        export(recording.data, "instructions"))


def test_wrapped_rings(record):
    recording, _ = record("-e intel_pt//u -a -Se -m,32K", "threads 300")
    assert_same_as_perf(recording)
    assert all("not recorded" in gap for gap in gaps(recording.data))


@pytest.mark.essential
def test_an_overflow_is_one_gap(record, overflow_after):
    overflow_after(15000)
    recording, output = record("-e intel_pt//u -a -Se", "fib 15")
    assert_same_as_perf(recording)
    assert_same_as_libipt(recording)
    (gap,) = gaps(recording.data)
    assert "overflow" in gap
    calls = [line.split(maxsplit=2)[2] for line in export(recording.data, "calls").splitlines()]
    # An interrupt ends the model's overflow, perhaps before it has lost a call.
    by_perf = recording.calls(workloads.first_number(output))["fib"]
    assert 1900 < calls.count("call fib") == by_perf <= workloads.fib_calls(15)
    assert calls.count("call main") == calls.count("return main") == 1


def test_a_narrowed_snapshot_has_its_process_alone(itraced, guest):
    itraced.start()
    pid = int(guest.run("cd /opt/workloads; ./threads 20 >/dev/null & ./gauntlet; wait").stdout)
    snapshot = itraced.snapshot("gauntlet")
    assert gaps(snapshot.folder) == []
    found = depths(snapshot.folder, pid)
    assert [found[f"after_{stage}"] for stage in STAGES] == [[1]] * len(STAGES)
    assert "work_" not in export(snapshot.folder, "calls")
