"""The kernel's driver on the PT model, judged by stock perf alone, which decodes on the host."""

import itertools
import re
import shutil

import pytest

from vm.perf import Recording, add_clock_ratio
from vm.workloads import Crash, fib_calls, first_number, thread_owners

PMU = "/sys/bus/event_source/devices/intel_pt"
NUMBERS = itertools.count()


@pytest.fixture
def record(guest):
    """record(options, command) gives the recording and what the command printed."""
    def run(options, command, prefix=""):
        name = f"model-{next(NUMBERS)}.data"
        result = guest.run(f"""PATH=/opt/workloads:$PATH
            {prefix} perf --buildid-dir /tmp/code record -q --no-bpf-event -o /tmp/{name} \\
                {options} -- sh -c '{command}; true'
            cp -f /tmp/{name} {PMU}/tsc_art_ratio /mnt/host
            cd /tmp/code; touch -a /tmp/sent
            find -L .build-id -type f | grep -vxFf /tmp/sent >/tmp/new || :
            tar -ch --hard-dereference -b 1000 -T /tmp/new -f /mnt/host/code.tar
            cat /tmp/new >>/tmp/sent""")
        shutil.unpack_archive(guest.shared / "code.tar", guest.shared / "model-code")
        add_clock_ratio(guest.shared / name, (guest.shared / "tsc_art_ratio").read_text())
        return Recording(guest.shared / name, guest.shared / "model-code"), result.stdout
    return run


def count(packets, name):
    return sum(packet.split()[0] == name for packet in packets)


def opens(guest, terms, scope=""):
    result = guest.run(f"perf stat -v {scope} -e intel_pt/{terms}/u true", check=False)
    return result.returncode == 0 and "not supported" not in result.stderr


@pytest.mark.essential
def test_fib_decodes_exactly_from_compressed_packets(record):
    recording, output = record("-e intel_pt//u", "fib 15")
    assert recording.errors == []
    assert recording.calls(first_number(output))["fib"] == 1973

    packets = recording.packets()
    assert count(packets, "TIP") < 200, "1,973 returns should be TNT bits"
    assert count(packets, "MTC") > 100
    assert any(re.fullmatch(r"(TIP|FUP)\S* 0x[0-9a-f]{1,4}", packet) for packet in packets)


@pytest.mark.parametrize("terms, present, absent", [
    ("cyc,cyc_thresh=1", "CYC", "OVF"),
    ("mtc=0,mtc_period=0,noretcomp,psb_period=0", "TSC", "MTC"),
])
def test_other_configurations_decode_exactly(record, terms, present, absent):
    recording, output = record(f"-e intel_pt/{terms}/u", "fib 15")
    assert recording.errors == []
    assert recording.calls(first_number(output))["fib"] == 1973
    packets = recording.packets()
    assert count(packets, present) > 0 and count(packets, absent) == 0
    assert (count(packets, "TIP") > 1973) == ("noretcomp" in terms)


def test_a_psb_comes_at_the_first_start_and_then_by_period(record):
    # The shell's event stops and starts whenever it waits, and each start states the time.
    recording, _ = record("-e intel_pt//u --per-thread", "; ".join(["sleep 0.01"] * 5),
                          "taskset 1")
    packets = recording.packets()
    assert count(packets, "PSB") == 1 and count(packets, "TSC") > 5

    recording, _ = record("-e intel_pt/psb_period=0/u --per-thread", "exec fib 18",
                          "taskset 1")
    size = sum(map(int, re.findall(r"Trace data: size (\d+)", recording.script("-D"))))
    assert count(recording.packets(), "PSB") == pytest.approx(size / 2048, abs=2)


def test_time_gives_each_instruction_to_its_thread(record):
    recording, output = record("-e intel_pt//u -a -Se", "threads 40")
    assert recording.errors == []
    for function, tid in thread_owners(output).items():
        assert recording.threads_in(function) == {tid}
        own = [branch for branch in recording.branches if branch.tid == tid]
        assert sum(b.kind == "call" and b.target_symbol == "leaf" for b in own) == 40 * 50
        assert {branch.cpu for branch in own} == {0, 1}


def test_a_wrapped_ring_decodes_from_its_first_psb(record):
    recording, output = record("-e intel_pt//u -a -Se -m,32K", "threads 300")
    assert recording.errors == []
    owners = thread_owners(output)
    for function, tid in owners.items():
        assert recording.threads_in(function) <= {tid}
    leaves = sum(b.kind == "call" and b.target_symbol == "leaf" for b in recording.branches)
    assert 1000 < leaves < 4 * 300 * 50 / 3


def test_a_ring_of_one_page_is_a_single_range(record):
    recording, output = record("-e intel_pt/psb_period=0/u -a -Se -m,4K", "taskset 1 fib 19")
    assert recording.errors == []
    assert 500 < recording.calls(first_number(output))["fib"] < fib_calls(19)


def test_tracing_follows_every_kind_of_control_flow(record):
    recording, output = record("-e intel_pt//u", "gauntlet")
    pid = first_number(output)
    assert recording.errors == []
    calls = recording.calls(pid)
    stages = "exception longjmp signal fault dlopen threads swapcontext tail_call fork".split()
    assert [calls[f"after_{stage}"] for stage in stages] == [1] * len(stages)
    assert calls["gauntlet::Guard::~Guard"] + calls["gauntlet::Guard::~Guard()"] == 4
    assert calls["jump_from"] == 4
    assert sum(b.symbol == "plugin_leaf" and b.kind == "return" for b in recording.of(pid)) == 7
    assert len(recording.threads_in("thread_main")) == 3
    assert len(recording.threads_in("child_main") - {pid}) == 1

    # The kernel enters a handler, so the trace resumes at it with no call.
    resumed = [b.target_symbol for b in recording.of(pid) if b.kind == "tr strt"]
    assert resumed.count("on_signal") >= 2 and "on_fault" in resumed
    assert calls["on_signal"] == 0


def test_a_fault_ends_the_trace_at_the_faulting_instruction(record):
    recording, output = record("-e intel_pt//u", "ulimit -c 0; taskset 1 crasher")
    crash = Crash.parse(output)
    assert recording.errors == []
    last = recording.of(crash.pid)[-1]
    assert (last.kind, last.address, last.symbol) == ("tr end async", crash.address, "use_pointer")
    assert recording.calls(crash.pid)["clear_pointer"] == 1


def test_an_injected_overflow_is_one_gap(record, overflow_after):
    overflow_after(15000)
    recording, output = record("-e intel_pt//u", "fib 15")
    assert len(recording.errors) == 1 and "Overflow" in recording.errors[0]
    assert 1900 < recording.calls(first_number(output))["fib"] <= 1973
    assert recording.calls(first_number(output))["printf@plt"] == 1


def test_any_program_is_traced_by_preloading(record):
    recording, _ = record("-e intel_pt//u", "LD_PRELOAD=/opt/workloads/libstepped.so /bin/sync .")
    assert recording.errors == []
    assert any(branch.kind == "call" and branch.target_symbol == "exit"
               for branch in recording.branches)


def test_a_cpu_is_traced_again_after_going_offline(guest, record):
    guest.run("cd /sys/devices/system/cpu/cpu1; echo 0 >online; echo 1 >online")
    recording, output = record("-e intel_pt//u", "taskset 2 fib 10")
    assert recording.calls(first_number(output))["fib"] == fib_calls(10)
    assert {branch.cpu for branch in recording.branches} == {1}


def test_caps_are_hex_without_a_prefix(guest):
    caps = guest.run(f"cd {PMU}/caps; cat mtc_periods psb_periods cycle_thresholds")
    assert caps.stdout.split() == ["249", "3f", "3fff"]


@pytest.mark.parametrize("config, valid", [
    (0x300e601, True),   # perf's default.
    (0x0002000, False),  # branch without pt.
    (0x0004200, False),  # An MTC period that the caps lack.
    (0x6000000, False),  # A PSB period that they lack.
    (0x0001000, False),  # ptw.
    (0x0000100, False),  # No such bit.
], ids=lambda value: value if isinstance(value, bool) else hex(value))
def test_a_config_is_checked_against_the_caps(guest, config, valid):
    assert opens(guest, f"config={config:#x}") == valid


def test_an_older_cpu_refuses_timing_packets(guest, broadwell):
    assert guest.run(f"cat {PMU}/caps/mtc").stdout == "0\n"
    assert not opens(guest, "config=0x300e601")
    assert opens(guest, "config=0x2401")


@pytest.mark.parametrize("second", ["-a", ""], ids=["cpu-wide", "per-task"])
def test_a_cpu_wide_event_locks_others_out(guest, second):
    result = guest.run(f"perf stat -a -e intel_pt//u perf stat {second} -e intel_pt//u true",
                       check=False)
    assert "busy" in result.stderr
