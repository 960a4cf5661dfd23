"""`get --redact` keeps the answer, and nothing that may be private."""

import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from awkward import ready, report
from exports import export, lines
from harness import BIN, PROGRAMS, compile_program, perf_script, run
from runtimes import CONFIG as CRASHES, crash, sampled, show
from subjects import launch
from test_panics import go_program, rust_program

CONFIG = CRASHES + "[history]\nenabled = true\n"


@pytest.fixture(scope="module")
def planted(daemon):
    return compile_program("planted.cc", daemon.folder / "planted", "-std=c++20")


def redacted(daemon, snapshot, folder):
    """Unpacked, in the form that the helpers take."""
    saved = daemon.json("get", snapshot["id"], "--redact", "-o", folder)
    assert int(saved["total_bytes"]) == os.path.getsize(saved["file"])
    (folder / "public").mkdir()
    run("tar", "-xf", saved["file"], "-C", folder / "public")
    return {"path": folder / "public", "file": saved["file"]}


def content(snapshot):
    files = [path for path in Path(snapshot["path"]).rglob("*") if path.is_file()]
    return b"".join(path.read_bytes() for path in files)


def has_trace_of(data, marker):
    """As bytes, or as the number that they make."""
    word = int.from_bytes(marker.encode(), "little")
    varint = bytes(word >> shift & 0x7f | 0x80 for shift in range(0, 56, 7))
    return any(form in data for form in (marker.encode(), b"%x" % word, b"%d" % word, varint))


@pytest.mark.parametrize("how, own, sentence", [
    ("null", ["regs"], "Null pointer: the instruction used address 0x8."),
    ("wild", ["wild"], "General protection fault: the instruction used the wild or misaligned "
                       "address [redacted]."),
    ("throw", ["what"], "A C++ exception was thrown and not caught."),
    ("assert", ["text"], "An assertion failed."),
    ("jit", ["jitc"], "An illegal instruction: a compiler's trap, or one that this CPU lacks.")])
def test_no_marker_is_left_and_the_answer_is(daemon, planted, scratch, how, own, sentence):
    whole, _ = crash(daemon, planted, how, "MARKargs", env={"SECRET": "MARKenvi"})
    public = redacted(daemon, whole, scratch)
    for place in ["stak", "args", *own]:
        assert has_trace_of(content(whole), "MARK" + place), place
    for place in "stak heap regs args envi what text wild jitc".split():
        assert not has_trace_of(content(public), "MARK" + place), place
    assert b"MARK" not in content(public) and b"\x7fELF" not in content(public)
    assert os.uname().nodename.encode() + b"\0" not in content(public)

    before, after = report(whole), report({"path": public["file"]})
    assert after["diagnosis"] == [sentence]
    assert after["stack"]["frames"] == before["stack"]["frames"]
    assert show(public).splitlines()[0] == show(whole).splitlines()[0]
    assert sampled(public) == sampled(whole)
    assert any("toil" in stack[-1] for stack in sampled(public))
    assert any("redacted" in note for note in after["missing"])


def test_the_log_and_the_kernels_addresses_are_left_out(daemon, planted, scratch):
    whole, _ = crash(daemon, planted, "null")
    run("cp", "-r", whole["path"], copy := scratch / "copy")
    with (copy / "details.pb").open("ab") as details:
        details.write(b"\x22\x08MARKlogs" + b"\xfa\x7f\x08MARKnext")  # A line, and a field to come.
    assert "MARKlogs" in show({"path": copy})
    public = redacted(daemon, {"id": copy}, scratch)
    assert b"MARK" not in content(public)
    kernel = next(line for line in open("/proc/kallsyms") if line.endswith(" _text\n")).split()[0]
    start = int(kernel, 16).to_bytes(8, "little")[3:]
    assert start in (copy / "perf.data").read_bytes() and start not in content(public)


@pytest.mark.parametrize("build, mode, message", [(go_program, "error", "declined"),
                                                  (rust_program, "formatted", "no stock")])
def test_a_panic_keeps_its_place_and_not_its_message(daemon, scratch, build, mode, message):
    whole, _ = crash(daemon, build(daemon.folder), mode)
    public = redacted(daemon, whole, scratch)
    assert message in show(whole) and message.encode() not in content(public)
    assert show(public).splitlines()[0] == show(whole).splitlines()[0]


def shortened(snapshot):
    """A redacted name has at most 512 bytes."""
    stacks = Counter()
    for stack, count in sampled(snapshot).items():
        stacks[tuple(name[:512] for name in stack)] += count
    return stacks


def test_a_stall_is_explained_alike_by_show_perf_and_the_exports(daemon, scratch):
    stalls = compile_program("stalls.cc", scratch / "stalls", "-O2")
    with ready(stalls, "tcp"), ready("/usr/bin/python3", PROGRAMS / "shop.py", "busy"):
        time.sleep(0.3)
        whole = daemon.snapshot("--reason", "MARKnote", "--last", "1min")
    public = redacted(daemon, whole, scratch)
    assert b"127.0.0.1" in (Path(whole["path"]) / "details.pb").read_bytes()
    assert b"127.0.0.1" not in content(public) and b"MARK" not in content(public)
    told, original = (show(each, "comm=request").splitlines()[1] for each in (public, whole))
    assert told == original and "crunch" in told
    assert shortened(public) == shortened(whole)
    assert any("größe" in stack for stack in sampled(public))
    assert lines(public["path"], "folded", "--off-cpu", "comm=request")
    for format in "perfetto", "chrome":
        export(public["file"], format, "-o", scratch / format)
        assert b"crunch" in (scratch / format).read_bytes()
    fields = ["--show-switch-events", "-G", "-F", "comm,tid,time"]
    assert perf_script(public, *fields).split() == perf_script(whole, *fields).split()


def test_what_cannot_be_redacted_is_refused_and_leaves_no_file(daemon, scratch):
    with launch("sleep", 10) as process:
        public = redacted(daemon, daemon.snapshot(f"pid={process.pid}"), scratch)
        process.kill()
    run("perf", "record", "-q", "-N", "-o", scratch / "perf.data", "true")
    for source, complaint in (public["file"], "already"), (scratch / "perf.data", "not a snapshot"):
        refused = daemon.ctl("get", source, "--redact", "-o", scratch / "out", check=False)
        assert refused.returncode == 1 and complaint in refused.stderr
        assert not (scratch / "out").exists()
    piped = subprocess.run([BIN / "itracectl", "--socket", daemon.socket, "get", "latest",
                            "--redact", "-o", "-"], check=True, capture_output=True).stdout
    shown = subprocess.run([BIN / "itracectl", "--json", "show", "-"], input=piped, check=True,
                           capture_output=True).stdout
    assert json.loads(shown)["hostname"] == "redacted"
