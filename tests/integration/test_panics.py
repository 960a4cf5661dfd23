"""Go and Rust programs in their own terms, judged by what they print themselves."""

import functools
import os
import re
import time

import pytest

import runtimes
from awkward import ready, report
from harness import PROGRAMS, run
from runtimes import calls, crash, installed, sampled, show
from subjects import finish, triggered_pids

CONFIG = runtimes.CONFIG
GO_BUILDS = [("debian", "exe"), ("go", "pie")]


@functools.cache
def go_program(folder, version="debian", mode="exe"):
    """Stripped."""
    output = folder / f"shop-{version}"
    environment = {"PATH": os.environ["PATH"], "CGO_ENABLED": "0", "HOME": str(folder),
                   "GOCACHE": str(runtimes.CACHE / "go-build")}
    run(installed(version, "go"), "build", f"-buildmode={mode}", "-ldflags=-s -w", "-o", output,
        PROGRAMS / "shop.go", env=environment, timeout=600)
    return output


@functools.cache
def rust_program(folder, *flags):
    output = folder / ("rust" + re.sub(r"\W", "", "".join(flags))[-8:])
    run(installed("debian", "rustc"), "-O", "-Cpanic=abort", *flags, "-o", output, "shop.rs",
        cwd=PROGRAMS)
    return output


@pytest.mark.parametrize("build", GO_BUILDS, ids=lambda build: build[0])
@pytest.mark.parametrize("mode", ["index", "nil", "text", "error", "number", "again", "unlock"])
def test_a_go_panic_has_the_message_and_the_stack_that_go_prints(daemon, build, mode):
    snapshot, errors = crash(daemon, go_program(daemon.folder, *build), mode)
    found = report(snapshot)
    kind, message = re.findall(r"^\s*(panic|fatal error): (.*)", errors, re.MULTILINE)[-1]
    assert (found["panic"]["kind"], found["panic"]["message"]) == (kind, message)
    goroutine = re.search(r"\[running\]:\n(.*?)created by", errors, re.DOTALL)[1]
    theirs = [(name, int(line)) for name, line
              in re.findall(r"^(main\..*)\(.*\n\t\S+:(\d+)", goroutine, re.MULTILINE)]
    assert len(theirs) >= 2 and calls(found["stack"], "go", own=True) == theirs
    text = show(snapshot)
    assert text.splitlines()[0].endswith(f" in {theirs[0][0]} at shop.go:{theirs[0][1]}")
    assert "\033" not in text


def test_a_deadlock_of_all_goroutines_is_a_crash(daemon):
    snapshot, _ = crash(daemon, go_program(daemon.folder), "deadlock")
    assert report(snapshot)["panic"]["message"] == "all goroutines are asleep - deadlock!"
    assert "Core Dump" not in daemon.ctl("info", snapshot["id"]).stdout


def test_a_go_panic_that_dumps_core_is_told_alike(daemon):
    snapshot, _ = crash(daemon, go_program(daemon.folder), "error", env={"GOTRACEBACK": "crash"})
    assert report(snapshot)["panic"]["message"] == "paying: declined"


@pytest.mark.parametrize("mode", ["exit", "recovered"])
def test_a_go_program_that_ends_by_its_own_will_is_no_crash(daemon, mode):
    assert finish(go_program(daemon.folder), mode) not in triggered_pids(daemon)


@pytest.mark.parametrize("build", GO_BUILDS, ids=lambda build: build[0])
def test_go_samples_lead_from_the_system_stack_to_the_goroutine(daemon, build):
    with ready(go_program(daemon.folder, *build), "busy") as process:
        time.sleep(1)
        snapshot = daemon.snapshot(f"pid={process.pid}")
    allocating = {stack: count for stack, count in sampled(snapshot).items()
                  if "runtime.(*mcache).refill" in stack or "runtime.(*mheap).allocSpan" in stack}
    assert any("runtime.systemstack" in stack and "main.serve" in stack for stack in allocating)
    own = sum(count for stack, count in allocating.items() if "main.checkOut" in stack)
    assert own >= 0.8 * sum(allocating.values())
    assert "main.checkOut (shop.go:" in show(snapshot)


@pytest.mark.parametrize("names", ["-Cdebuginfo=2", "-Csymbol-mangling-version=v0"])
@pytest.mark.parametrize("mode", ["text", "formatted", "index", "unwrap"])
def test_a_rust_panic_has_its_message_and_place(daemon, names, mode):
    snapshot, errors = crash(daemon, rust_program(daemon.folder, names), mode, env={})
    panic = report(snapshot)["panic"]
    message, place = panic["message"], panic["place"]
    assert message
    assert f"at '{message}', {place}\n" in errors or f"at {place}:\n{message}\n" in errors
    assert " panicked in shop::check_out" in show(snapshot).splitlines()[0]


def test_a_rust_panic_that_was_caught_is_not_blamed(daemon):
    program = rust_program(daemon.folder, "-Cpanic=unwind")
    snapshot, errors = crash(daemon, program, "caught", env={})
    assert "no stock" in errors and "panic" not in show(snapshot).split("\n\n")[0]
