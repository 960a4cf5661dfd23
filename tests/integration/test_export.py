"""Decoding and every format, on recordings that are built packet by packet."""

import copy
import json
import os
import re
import shutil
import struct
import subprocess

import pytest

import forge
from exports import assert_nested, export, instructions, lines, real_file
from forge import DISABLE, OVERFLOW, enable, fup, psb, taken, tip, tsc
from harness import BIN, run

LAP = ["call outer", "call inner", "return inner", "return outer"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return forge.Program(tmp_path_factory.mktemp("program"))


@pytest.fixture
def two_threads(program, tmp_path):
    return forge.snapshot(
        tmp_path / "snapshot", forge.two_threads(program), program,
        trigger={"kind": "crash", "signal": 11, "tid": 11, "time_ns": 5200},
        clock={"perf_ns": 3000, "wall": "2026-01-31T14:25:30Z"},
        processes=[{"pid": 10, "uid": 7, "cgroup": "/system.slice/first.service"}, {"pid": 20}])


def one_thread(program):
    data = forge.PerfData()
    data.name(10, 10, "first")
    data.map(10, program)
    data.switch(10, 0, (0, 0), (10, 10))
    return data


def lap(program):
    return [program.again, program.outer, program.inner, program.no_syscall, program.after_inner,
            program.after_outer]


def verbs(source, *arguments):
    return ["gap" if line.startswith("#") else line.split(maxsplit=2)[2]
            for line in lines(source, "calls", *arguments)]


def test_a_stack_follows_its_thread_to_another_cpu(two_threads):
    assert verbs(two_threads, "tid=11") == verbs(two_threads, "tid=21") == LAP
    assert [line.split()[:2] for line in lines(two_threads, "calls")][1::2] == [
        ["11", "0.000001550"], ["21", "0.000003100"], ["21", "0.000003100"], ["11", "0.000005100"]]


def test_instructions_are_in_each_threads_order(two_threads, program):
    whole = [*lap(program), program.leaving]
    assert instructions(two_threads) == {11: [*whole[:3], program.asking, *whole[3:]], 21: whole}


@pytest.mark.parametrize("arguments, expected", [
    (["second"], {21}), (["10"], {11}), (["tid=2?"], {21}), (["uid=7"], {11}),
    (["unit=first.*"], {11}), (["--from", "0.000005"], {11}), (["--last", "1us"], {11}),
    (["--from", "+2us", "--to=-1us"], {21}),
    (["--from", "2026-01-31T14:25:30Z", "--to", "2026-01-31 14:25:30.000001Z"], {21})])
def test_filters(two_threads, arguments, expected):
    assert set(instructions(two_threads, *arguments)) == expected


@pytest.mark.parametrize("arguments, status, message", [
    (["nobody"], 1, "no thread matches nobody"), (["colour=red"], 2, "colour"),
    (["--from", "noon"], 2, "not a time"), (["--from", "2", "--to", "1"], 2, "later than"),
    (["--jobs", "0"], 2, "--jobs"), (["-o", "/dev/full"], 1, "No space left")])
def test_mistakes_are_named(two_threads, arguments, status, message):
    result = export(two_threads, "calls", *arguments, check=False)
    assert (result.returncode, result.stdout) == (status, "") and message in result.stderr


def test_every_kind_of_source_gives_the_same(two_threads, program, tmp_path):
    def compress(data):
        return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout

    data = forge.two_threads(program)
    files = {"plain": data.content(), "piped": data.piped(), "whole.zst": compress(data.content()),
             "a.itrace": compress(subprocess.check_output(["tar", "-C", two_threads, "-c", "."]))}
    packed = compress(b"".join(data.records[1:-2]))
    data.records[1:-2] = [forge.record(81, packed[:50]), forge.record(81, packed[50:])]
    files["records.zst"] = data.content()

    expected = lines(two_threads, "calls")
    assert len(expected) == 8
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert lines(tmp_path / name, "calls") == expected, name
        piped = subprocess.run([BIN / "itracectl", "export", "-", "--format", "calls"], check=True,
                               input=content, capture_output=True, env={"TMPDIR": temporary})
        assert piped.stdout.decode().splitlines() == expected, name
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("command", [
    "perf record -z {options} -o perf.data {work}", "perf record {options} -o - {work} >perf.data",
    "perf record --threads {options} -o perf.data {work}"], ids=["zstd", "piped", "folder"])
def test_stock_perfs_other_layouts(tmp_path, command):
    if not shutil.which("perf") or os.geteuid() != 0:
        pytest.skip("needs stock perf, and root")
    run("sh", "-c", command.format(options="-N --no-bpf-event -e cpu-clock -g",
                                   work="sh -c 'seq 300000 | sort -o /dev/null'"), cwd=tmp_path)
    ours = sum(int(line.split()[-1]) for line in lines(tmp_path / "perf.data", "folded"))
    theirs = run("perf", "script", "-i", tmp_path / "perf.data", "-G", "-F", "tid").stdout
    assert ours == len(theirs.split()) > 0


def test_a_compressed_return_keeps_the_mode(program, tmp_path):
    data = one_thread(program)
    data.trace(0, psb(100, program.widen) + taken("1") + forge.MODE_32 + tip(program.no_syscall)
               + taken("1") + fup(program.widened) + DISABLE)
    found = instructions(forge.snapshot(tmp_path / "snapshot", data, program))[10]
    # In 32 bits a REX prefix is an instruction of its own.
    assert found[-3:] == [program.no_syscall, program.prefixed, program.prefixed + 1]


def test_a_snapshot_never_uses_this_machines_files(two_threads, program):
    next(two_threads.rglob("elf")).unlink()
    assert instructions(two_threads) == {11: ["gap"], 21: ["gap"]}
    assert f"no code at {program.again:#x} in {program.path}" in lines(two_threads, "calls")[0]


def test_another_build_at_the_recorded_path_is_not_used(program, tmp_path):
    other = tmp_path / "other"
    other.write_bytes(program.path.read_bytes().replace(b"\xab" * 20, b"\xcd" * 20))
    data = one_thread(program)
    data.map(10, program, path=other)
    data.trace(0, psb(100, program.again) + program.laps(1))
    assert instructions(data.save(tmp_path / "perf.data")) == {10: ["gap"]}


@pytest.mark.parametrize("announced", [False, True], ids=["as perf has it", "as itraced has it"])
def test_code_is_that_of_the_moment(program, tmp_path, announced):
    data = one_thread(program)
    data.map(10, program, time=500, path="/gone")
    if announced:
        data.sideband(7, struct.pack("<iiiiQ", 10, 1, 10, 1, 900), 900, misc=1 << 13)
    data.name(10, 10, "successor", time=900, exec=True)
    data.map(10, program, time=901)
    data.trace(0, psb(100, program.again) + program.laps(1) + tsc(600) + enable(program.left)
               + program.laps(1) + tsc(1000) + enable(program.again) + program.laps(1))
    path = data.save(tmp_path / "perf.data")
    assert verbs(path) == [*LAP, "gap", *LAP]
    assert verbs(path, "successor") == LAP


def test_code_that_another_thread_has_just_mapped(program, tmp_path):
    data = one_thread(program)
    plugin = copy.copy(program)
    plugin.base += 0x100000
    data.map(10, plugin, time=500)
    data.trace(0, psb(100, program.dispatch) + tsc(600) + tip(program.inner + 0x100000)
               + taken("11") + DISABLE)
    assert verbs(data.save(tmp_path / "perf.data")) == ["call inner", "return inner"]


def test_an_omitted_process_is_skipped_and_returns_still_decode(program, tmp_path):
    data = one_thread(program)
    data.switch(200, 0, (10, 10), (20, 20))
    data.switch(400, 0, (20, 20), (10, 10))
    data.trace(0, psb(100, program.again) + taken("0") + DISABLE
               + tsc(300) + enable(0x7000000) + taken("0110") + tip(0x7000100) + DISABLE
               + tsc(500) + enable(program.no_syscall) + taken("110") + DISABLE)
    listed = {"processes": [{"pid": 10}]}
    narrowed = forge.snapshot(tmp_path / "a", data, program, selection={"match": ["10"]}, **listed)
    assert verbs(narrowed) == LAP
    whole = forge.snapshot(tmp_path / "b", data, program, **listed)
    assert instructions(whole)[20] == ["gap"]


def test_mtc_packets_give_the_thread(program, tmp_path):
    # A tick of the crystal is 150 of the TSC.
    data = one_thread(program)
    data.name(10, 11, "other")
    data.switch(2000, 0, (10, 10), (10, 11))
    aligned = forge.PSB + tsc(1000) + b"\x02\x73\xf8\x00\x00\x00\x00" + forge.PSBEND
    data.trace(0, aligned + enable(program.again) + program.laps(1)
               + b"\x59\x02" + enable(program.again) + program.laps(1))
    assert lines(data.save(tmp_path / "perf.data"), "calls")[4] == "11 0.000002500 call outer"


def test_without_mtc_packets_a_trace_is_not_given_to_a_thread_by_guess(program, tmp_path):
    data = forge.PerfData(mtc=False)
    for tid in 10, 11:
        data.name(10, tid, "twin")
    data.map(10, program)
    data.switch(10, 0, (0, 0), (10, 10))
    data.switch(2000, 0, (10, 10), (10, 11))
    run_once = enable(program.again) + program.laps(1)
    data.trace(0, psb(100, program.again) + program.laps(1) + run_once + psb(3000) + run_once)
    whole = [*lap(program), program.leaving]
    assert instructions(data.save(tmp_path / "perf.data")) == {10: [*whole, "gap"],
                                                               11: ["gap", *whole]}


def test_without_mtc_packets_the_code_can_tell_whose_a_trace_is(program, tmp_path):
    data = forge.PerfData(mtc=False)
    data.name(20, 20, "other")
    data.name(10, 10, "first")
    data.map(10, program)
    data.switch(10, 0, (0, 0), (20, 20))
    data.switch(2000, 0, (20, 20), (10, 10))
    data.trace(0, psb(100) + enable(program.again) + program.laps(1) + psb(3000))
    assert instructions(data.save(tmp_path / "perf.data")) == {10: [*lap(program), program.leaving]}


def test_a_cpu_newer_than_libipt_gets_the_errata_of_its_line(program, tmp_path):
    # BDM70: the PSB has an IP, though tracing is only about to be enabled.
    path = forge.bundle(tmp_path / "bundle", program,
                        psb(100, program.inner) + enable(program.again) + program.laps(1))
    path.write_text(path.read_text().replace('"model": 85', '"model": 173'))
    assert instructions(path) == {11: [*lap(program), program.leaving]}


@pytest.mark.parametrize("trouble, detail", [
    (lambda p: OVERFLOW + fup(p.after_inner) + tip(p.after_outer) + taken("0") + DISABLE,
     "overflow"),
    (lambda p: b"\x02\xee" + psb(200, p.after_inner) + tip(p.after_outer) + taken("0") + DISABLE,
     "damaged"),
    (lambda p: tip(0x7000000) + DISABLE + enable(p.after_inner) + tip(p.after_outer) + taken("0")
     + DISABLE, "no code at 0x7000000")], ids=["overflow", "damage", "missing code"])
def test_trouble_is_one_gap_and_the_outer_frames_are_kept(program, tmp_path, trouble, detail):
    path = forge.bundle(tmp_path / "bundle", program,
                        psb(100, program.again) + taken("1") + trouble(program)
                        + enable(program.left) + program.laps(1))
    found = verbs(path)
    assert found.count("gap") == 1 and detail in export(path, "calls").stdout
    assert found[:2] == LAP[:2] and found[-5:] == ["return outer", *LAP]
    assert [verb for verb in found if verb.startswith("call")] == LAP[:2] * 2


def test_resuming_at_a_function_after_a_gap_is_no_call(program, tmp_path):
    path = forge.bundle(tmp_path / "bundle", program,
                        psb(100, program.again) + program.laps(1) + OVERFLOW
                        + enable(program.inner) + taken("0") + DISABLE)
    assert verbs(path) == [*LAP, "gap"]


def test_running_on_a_cpu_without_history_is_a_gap(program, tmp_path):
    data = one_thread(program)
    data.switch(200, 0, (10, 10), (0, 0))
    data.switch(210, 1, (0, 0), (10, 10))
    data.switch(300, 1, (10, 10), (0, 0))
    data.switch(400, 0, (0, 0), (10, 10))
    data.trace(0, psb(100, program.again) + program.laps(1) + tsc(500) + enable(program.left)
               + program.laps(1))
    data.trace(1, psb(350))
    assert verbs(data.save(tmp_path / "perf.data")) == [*LAP, "gap", *LAP]


def test_buffers_are_put_back_together(program, tmp_path):
    first = psb(100, program.again) + program.laps(1)
    second = psb(200) + enable(program.left) + program.laps(2)
    third = psb(300) + enable(program.left) + program.laps(4)
    streamed = one_thread(program)
    streamed.trace(0, (first + second)[:len(first) + 31], snapshot=False)
    streamed.trace(0, (first + second)[len(first) + 31:], offset=len(first) + 31)
    assert verbs(streamed.save(tmp_path / "streamed")) == LAP * 3

    overlapping = one_thread(program)
    overlapping.trace(0, first + second)
    overlapping.trace(0, first[20:] + second + third)
    assert verbs(overlapping.save(tmp_path / "overlapping")) == LAP * 7

    apart = one_thread(program)
    apart.trace(0, first)
    apart.trace(0, third)
    assert verbs(apart.save(tmp_path / "apart")) == [*LAP, "gap", *LAP * 4]


def test_256_cpus_give_the_same_for_any_jobs(program, tmp_path):
    data = forge.PerfData()
    data.map(10, program)
    for cpu in range(256):
        data.name(10, 100 + cpu, "worker")
        data.switch(10, cpu, (0, 0), (10, 100 + cpu))
        # Timing packets pad each period, so that the trace is cut several times.
        data.trace(cpu, b"".join(psb(1000 * n + cpu, program.again) + tsc(1000 * n + cpu) * 500
                                 + taken("1111" * 9) for n in range(1, 7)))
    path = data.save(tmp_path / "perf.data")
    calls = lines(path, "calls", "--jobs", 1)
    assert len(calls) >= 256 * 6 * 9 * 4 and not any(line.startswith("#") for line in calls)
    assert sum(line.endswith("return outer") for line in calls) == 256 * 6 * 9
    for jobs in 2, 7:
        assert lines(path, "calls", "--jobs", jobs) == calls


def test_memory_does_not_grow_with_the_output(program, tmp_path):
    def peak(periods):
        packets = (psb(None, program.again) + taken("1111" * 6000)) * periods
        path = forge.bundle(tmp_path / str(periods), program, packets)
        result = run("/usr/bin/python3", "-c", "import resource, subprocess, sys;"
                     "subprocess.run(sys.argv[1:], check=True);"
                     "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
                     BIN / "itracectl", "export", path, "--format", "chrome", "--jobs", 1,
                     "-o", "/dev/null", env={"ASAN_OPTIONS": "quarantine_size_mb=0"})
        return int(result.stdout) * 1024

    # The larger one writes over 200 MB.
    assert peak(300) - peak(10) < 20e6


def test_chrome(two_threads):
    events = json.loads(export(two_threads, "chrome").stdout)["traceEvents"]
    assert_nested(events)
    threads = {(event["pid"], event["tid"]): event["args"]["name"]
               for event in events if event["name"] == "thread_name"}

    def slices(track):
        return [event["name"] for event in sorted(events, key=lambda event: event["ts"])
                if event["ph"] != "M" and threads[event["pid"], event["tid"]] == track]

    assert slices("first") == ["_start", "outer", "inner", "trigger: crash SIGSEGV"]
    assert slices("first samples") == ["_start", "outer", "inner"]
    assert slices("CPU 0") == ["first 11", "second 21"]


def test_folded(two_threads, program, tmp_path):
    assert lines(two_threads, "folded") == ["first;_start;outer;inner 1"]
    traced = forge.bundle(tmp_path / "bundle", program, psb(None, program.again) + program.laps(5))
    assert "program;_start;outer;inner 10" in lines(traced, "folded")


def test_names_stay_text(program, tmp_path):
    data = forge.two_threads(program)
    data.name(10, 11, b'a"\\\n;\x1b[2J\xff')
    path = data.save(tmp_path / "perf.data")
    assert "\x1b" not in json.dumps(json.loads(export(path, "chrome").stdout), ensure_ascii=False)
    (line,) = lines(path, "folded")
    assert line.isprintable() and line.count(";") == 3


def test_perfetto_by_its_own_schema(two_threads, tmp_path):
    schema = real_file("perfetto_trace.proto")
    export(two_threads, "perfetto", "-o", tmp_path / "trace")
    with (tmp_path / "trace").open() as trace:
        text = run("protoc", "-I", schema.parent, "--decode=perfetto.protos.Trace", schema,
                   stdin=trace).stdout
    assert not re.search(r"^ *\d+[: ]", text, re.MULTILINE), "fields that it does not know"
    assert text.count("TYPE_SLICE_BEGIN") == text.count("TYPE_SLICE_END") > 10
    assert set(re.findall(r"track_uuid: (\d+)", text)) <= set(re.findall(r" uuid: (\d+)", text))
    for expected in ['thread_name: "first"', 'process_name: "second"', 'name: "CPU 1"',
                     'name: "inner"', 'name: "waiting"', 'name: "trigger: crash SIGSEGV"',
                     "callstack_iid: 1", 'str: "outer"']:
        assert expected in text


def test_perfetto_slices_pair_up_in_order_of_time(two_threads, tmp_path):
    export(two_threads, "perfetto", "-o", tmp_path / "trace")
    with (tmp_path / "trace").open() as trace:
        text = run("protoc", "--decode_raw", stdin=trace).stdout
    events = re.findall(r"8: (\d+)\s+11 {\s+9: ([12])\s+11: (\d+)", text)
    depths = {}
    for _, kind, track in sorted(events, key=lambda event: int(event[0])):
        depths[track] = depths.get(track, 0) + (1 if kind == "1" else -1)
        assert depths[track] >= 0
    assert len(depths) >= 6 and set(depths.values()) == {0}


@pytest.mark.parametrize("target, description", [("out", "out/trace.json"), ("a.json", "a.json")])
def test_an_lldb_bundle_reads_back(two_threads, tmp_path, target, description):
    export(two_threads, "lldb", "-o", tmp_path / target)
    assert instructions(tmp_path / description) == instructions(two_threads)
    assert "21 0.000003100 return outer" in lines(tmp_path / description, "calls")
    again = export(two_threads, "lldb", "-o", tmp_path / target, check=False)
    assert again.returncode == 1 and "not empty" in again.stderr
    assert set(instructions(tmp_path / description)) == {11, 21}


def test_an_lldb_bundle_has_only_the_matching_processes(two_threads, tmp_path):
    export(two_threads, "lldb", "-o", tmp_path / "out", "second")
    assert instructions(tmp_path / "out") == instructions(two_threads, "second")
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_the_recording_is_never_overwritten(program, tmp_path):
    path = forge.two_threads(program).save(tmp_path / "perf.data")
    assert export(path, "calls", "-o", path, check=False).returncode == 2
    assert path.read_bytes().startswith(b"PERFILE2")


def test_a_recording_without_a_trace_says_so(program, tmp_path):
    result = export(one_thread(program).save(tmp_path / "perf.data"), "calls", check=False)
    assert result.returncode == 1 and "no Intel PT" in result.stderr
