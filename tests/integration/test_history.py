"""The long history: what the rings have long forgotten."""

import contextlib
import os
import re
import shutil
import signal
import time
from pathlib import Path

import pytest

from analysts import analysts
from awkward import ready, report
from exports import export
from harness import PROGRAMS, SANITIZE, compile_program, perf_script, run, wait_for
from runtimes import sampled, show
from subjects import launch, triggered

# The rings hold half a second of a busy CPU.
CONFIG = """[history]
enabled = true
[sampling]
buffer_per_cpu = "2M"
[trigger.crash]
scope = "process"
"""


def worker(folder, name):
    return compile_program("toil.c", folder / name, f"-DWORK=work_of_{name}")


def toil(program, seconds, *more):
    run(program, seconds, *more)


def weight_in(snapshot, function, *match):
    return sum(count for stack, count in sampled(snapshot, *match).items() if function in stack)


@pytest.fixture(scope="module")
def past(daemon):
    """Things that happened, with the times between them, and a snapshot from afterwards."""
    folder = daemon.folder
    stalls = compile_program("stalls.cc", folder / "stalls", "-O2")
    programs = [worker(folder, name) for name in ("gone", "secret")]
    time.sleep(1)
    began = time.time()
    toil(programs[0], 2)
    programs[0].unlink()
    time.sleep(1.1 - time.time() % 1)
    between = time.time()
    toil(programs[1], 1, "secret")
    with ready(stalls, "mutex"):
        pass
    with ready("/usr/bin/python3", PROGRAMS / "shop.py", "busy"):
        time.sleep(1)
    # A clean stop frees the rings.
    daemon.stop()
    daemon.start()
    return {"began": began, "between": between, "snapshot": daemon.snapshot("--last", "5min")}


def test_a_deleted_program_has_its_stacks_and_its_time(past):
    snapshot = past["snapshot"]
    assert "work_of_gone" not in perf_script(snapshot, "-F", "ip,sym")
    stacks = sampled(snapshot, "comm=gone")
    whole = sum(count for stack, count in stacks.items()
                if "work_of_gone" in stack and stack[stack.index("work_of_gone") - 1] == "main")
    # It ran for two seconds of CPU time, at 499 samples a second.
    assert 800 <= whole <= 1200 and whole >= 0.9 * sum(stacks.values())
    (load,) = report(snapshot, "exe=*/gone")["busiest"]
    assert 1.6e9 < int(load["cpu_ns"]) < 2.4e9 and load["hottest_function"] == "work_of_gone"
    assert re.search(r"All but the last .* is coarse: the long history has 49 ", show(snapshot))


def test_an_old_stall_is_explained(past):
    assert "holder" not in perf_script(past["snapshot"], "-F", "comm")
    assert re.fullmatch(r"request \d+ waited \d+\.\d ms in look_up for holder \d+, "
                        r"which slept \d+\.\d ms in slow_backend < refresh\.",
                        show(past["snapshot"], "exe=*/stalls").splitlines()[1])


def test_python_keeps_its_names(past):
    assert weight_in(past["snapshot"], "größe") > 50


def test_the_dump_rule_leaves_whole_stacks_and_no_memory(past):
    assert any(("main", "work_of_secret") == stack[-2:] for stack in sampled(past["snapshot"]))
    assert b"toil's secret" not in (Path(past["snapshot"]["path"]) / "history.pb").read_bytes()


@pytest.mark.parametrize("format", ["perfetto", "chrome"])
def test_exports_read_it(past, format, scratch):
    export(past["snapshot"]["path"], format, "-o", scratch / "out")
    assert b"work_of_gone" in (scratch / "out").read_bytes()


def test_from_and_to_choose_a_span(past, daemon):
    began, between = (f"@{int(past[name])}" for name in ("began", "between"))
    early = daemon.snapshot("--from", began, "--to", between)
    late = daemon.snapshot("--from", between)
    assert weight_in(early, "work_of_gone") > 800 and not weight_in(early, "work_of_secret")
    assert weight_in(late, "work_of_secret") > 400 and not weight_in(late, "work_of_gone")
    assert "All of it is coarse" in show(early) and not perf_script(early)


@pytest.mark.parametrize("words, complaint", [
    (["--from", "2099-01-01"], "in the future"), (["--from", "-1h", "--to", "-2h"], "swap them"),
    (["--last", "1min", "--from", "-1h"], "excludes"), (["--from", "soon"], "--from")])
def test_a_span_that_makes_no_sense_is_refused(daemon, words, complaint):
    pairs = [f"{option}={value}" for option, value in zip(words[::2], words[1::2])]
    refused = daemon.ctl("snapshot", *pairs, check=False)
    assert refused.returncode == 2 and complaint in refused.stderr


def test_a_narrowed_snapshot_has_nobody_else(past, daemon):
    snapshot = daemon.snapshot("--last", "5min", "comm=gone")
    content = (Path(snapshot["path"]) / "history.pb").read_bytes()
    assert b"work_of_gone" in content and b"secret" not in content and b"python" not in content


def test_a_crash_has_its_last_minutes(daemon):
    with launch(worker(daemon.folder, "doomed"), 1.5, "crash") as process:
        process.wait(120)
    snapshot = triggered(daemon, process.pid)
    assert 550 <= weight_in(snapshot, "work_of_doomed") <= 950
    assert {entry["comm"] for entry in snapshot["processes"]} <= {"doomed", "python3"}
    assert " died of SIGABRT in main" in show(snapshot).splitlines()[0]


def test_a_long_span_is_drawn_with_its_worst_moment(past, daemon):
    time.sleep(max(0.0, past["began"] + 21 - time.time()))
    snapshot = daemon.snapshot("--last", "5min")
    course = report(snapshot, "exe=*/gone")["course"]
    assert len(course["load"]) == 60 and course["load"][course["worst"]] > 0.3
    assert re.search(r"gone rose from 0\.0 to .*, most of all in work_of_gone", course["change"])
    assert "Those of stalls rose most" in show(snapshot, "exe=*/stalls")


def test_privacy_keeps_a_program_off_the_disk(start_daemon, scratch):
    daemon = start_daemon(CONFIG + '[privacy]\nexclude = ["comm=private"]\n')
    for program in [worker(scratch, name) for name in ("private", "public")]:
        toil(program, 0.6)
    daemon.snapshot("--last", "1min")
    daemon.reload(CONFIG)
    snapshot = daemon.snapshot("--from=-1min")
    assert weight_in(snapshot, "work_of_public") and not weight_in(snapshot, "work_of_private")


def test_a_torn_tail_costs_only_itself(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    for program in [worker(scratch, name) for name in ("whole", "torn")]:
        toil(program, 0.6)
        daemon.snapshot("--last", "1min")
    daemon.stop()
    (segment,) = (daemon.state / "history").iterdir()
    content = segment.read_bytes()
    last = content.rindex(b"ith1")
    segment.write_bytes(content[:(last + len(content)) // 2] + bytes(100))
    daemon.start()
    toil(worker(scratch, "later"), 0.8)
    snapshot = daemon.snapshot("--last", "5min")
    assert weight_in(snapshot, "work_of_whole") > 150 and weight_in(snapshot, "work_of_later") > 250


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_an_analyst_that_fails_costs_no_history(start_daemon, scratch, fate):
    daemon = start_daemon(CONFIG)
    program = worker(scratch, "meanwhile")
    toil(worker(scratch, "before"), 0.6)
    daemon.snapshot("--last", "1min")
    os.kill(*wait_for(lambda: analysts(daemon), "the analyst"), fate)
    toil(program, 1)
    wait_for(lambda: weight_in(daemon.snapshot("--last", "5min"), "work_of_meanwhile") > 400,
             "the history")


needs_one_analyst = pytest.mark.skipif(
    "-fsanitize=thread" in SANITIZE, reason="this sanitizer's memory gets each analyst replaced")


@contextlib.contextmanager
def crash_past_a_stopped_analyst(daemon, program):
    """The history has the program's start and the rings its end, but the rest is unwritten."""
    with launch(program, 2, "crash") as process:
        time.sleep(0.5)
        process.send_signal(signal.SIGSTOP)
        try:
            daemon.snapshot("--last", "1min")
            wait_for(lambda: int(daemon.status()["history"]["size_bytes"]), "its start on the disk")
            if SANITIZE and not analysts(daemon):  # On a machine that runs large programs.
                pytest.skip("the sanitizer's memory has got the analyst replaced")
            (analyst,) = analysts(daemon)
            os.kill(analyst, signal.SIGSTOP)
        finally:
            process.send_signal(signal.SIGCONT)
        try:
            process.wait(120)
            yield process.pid
        finally:
            with contextlib.suppress(ProcessLookupError):  # The daemon ends one that hangs.
                os.kill(analyst, signal.SIGCONT)


@needs_one_analyst
def test_a_crash_waits_for_a_slow_analyst(start_daemon, scratch):
    program = worker(scratch, "late")
    daemon = start_daemon(CONFIG)
    with crash_past_a_stopped_analyst(daemon, program) as pid:
        time.sleep(0.5)
    assert 800 <= weight_in(triggered(daemon, pid), "work_of_late") <= 1200


@needs_one_analyst
def test_a_crash_that_could_not_wait_says_so(start_daemon, scratch):
    program = worker(scratch, "late")
    daemon = start_daemon(CONFIG)
    with crash_past_a_stopped_analyst(daemon, program) as pid:
        snapshot = triggered(daemon, pid)
    assert "as the analyst was behind" in " ".join(report(snapshot)["missing"])


def test_it_is_bounded_by_age_and_can_be_turned_off(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    toil(worker(scratch, "old"), 0.6)
    daemon.snapshot("--last", "1min")
    daemon.stop()
    (segment,) = (daemon.state / "history").iterdir()
    old = Path(shutil.copy(segment, segment.with_name(f"{int(segment.name) - 7200 * 10**9:019}")))
    os.utime(old, (time.time() - 7000,) * 2)
    size = segment.stat().st_size
    daemon.drop_in.write_text(CONFIG.replace("true", "false"))
    daemon.start()
    wait_for(lambda: not old.exists(), "the old file to go")
    toil(worker(scratch, "unseen"), 0.6)
    daemon.snapshot("--last", "1min")
    assert [path.stat().st_size for path in segment.parent.iterdir()] == [size]
    assert not analysts(daemon)


def test_a_thread_that_is_left_out_leaves_no_names(past, daemon):
    snapshot = daemon.snapshot("--last", "5min", "comm=request")
    content = (Path(snapshot["path"]) / "history.pb").read_bytes()
    assert b"look_up" in content and b"slow_backend" not in content and b"holder" not in content


def test_a_disk_that_others_have_filled_does_not_cost_the_past(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    for name in "first", "second", "third":
        toil(worker(scratch, name), 0.6)
        daemon.stop()
        daemon.start()
    daemon.reload(CONFIG + '[store]\nkeep_free = "1000T"\n')
    for _ in range(3):
        toil(scratch / "first", 0.3)
        daemon.ctl("snapshot", "--last", "1min", check=False)
    assert any("long history is not" in warning for warning in daemon.status()["warnings"])
    daemon.reload(CONFIG)
    assert weight_in(daemon.snapshot("--last", "5min"), "work_of_third") > 150
