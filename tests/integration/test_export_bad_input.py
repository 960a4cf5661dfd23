"""Damaged and hostile files get an error or a gap: no crash, hang, stray file or huge memory."""

import io
import json
import os
import random
import struct
import subprocess
import tarfile

import pytest

import forge
from exports import export, instructions
from harness import BIN, wait_for

FORMATS = ["calls", "instructions", "chrome", "perfetto", "folded"]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return forge.Program(tmp_path_factory.mktemp("program"))


def attempt(path, format="calls"):
    result = export(path, format, check=False, timeout=60)
    assert result.returncode in (0, 1), result.stderr
    assert result.returncode == 0 or result.stderr.startswith("itracectl: ")
    return result


def refused(path, message):
    result = attempt(path)
    assert result.returncode == 1 and message in result.stderr


def compress(data):
    return subprocess.run(["zstd"], input=data, capture_output=True, check=True).stdout


def test_a_file_that_is_cut_short_says_so(program, tmp_path):
    content = forge.two_threads(program).content()
    for size in range(0, len(content), 53):
        (tmp_path / "cut").write_bytes(content[:size])
        result = attempt(tmp_path / "cut")
        assert result.stderr, size
        assert result.returncode == 1 or "# The file is cut short" in result.stdout


def test_what_comes_before_the_cut_is_kept(program, tmp_path):
    (tmp_path / "cut").write_bytes(forge.two_threads(program).content()[:-40])
    assert len(instructions(tmp_path / "cut")[21]) == 7


def test_a_recording_that_was_never_finished_is_read(program, tmp_path):
    content = bytearray(forge.two_threads(program).content())
    struct.pack_into("<Q", content, 48, 0)
    (tmp_path / "killed").write_bytes(content)
    assert set(instructions(tmp_path / "killed")) == {11, 21}


def test_any_word_may_lie(program, tmp_path):
    content = forge.two_threads(program).content()
    choose = random.Random(5)
    for index in range(100):
        lie = choose.choice([0, 1, 2**31, 2**63, 2**64 - 1, choose.getrandbits(64)])
        at = 8 * (index if index < 13 else choose.randrange(len(content) // 8))
        (tmp_path / "lie").write_bytes(content[:at] + struct.pack("<Q", lie) + content[at + 8:])
        attempt(tmp_path / "lie", FORMATS[index % len(FORMATS)])


def test_a_compression_bomb_is_refused(program, tmp_path):
    data = forge.two_threads(program)
    data.records = [forge.record(81, compress(forge.record(9, b"") * 4_000_000))]
    refused(data.save(tmp_path / "bomb"), "compressed data")


def test_an_endless_loop_ends_in_a_gap(program, tmp_path):
    packets = forge.psb(1, program.spin) + forge.taken("1") + forge.psb(2, program.again)
    found = instructions(forge.bundle(tmp_path / "loop", program, packets + program.laps(1)))[11]
    assert found.count("gap") == 1 and found[-1] == program.leaving


def test_random_packets_give_gaps(program, tmp_path):
    choose = random.Random(6)
    packets = b"".join(forge.psb(n, program.again) + choose.randbytes(200) for n in range(500))
    path = forge.bundle(tmp_path / "noise", program, packets)
    assert all(attempt(path, format).returncode == 0 for format in FORMATS)
    assert instructions(path)[11].count("gap") > 100


@pytest.mark.parametrize("name, kind", [
    ("../escaped", tarfile.REGTYPE), ("OUTSIDE/escaped", tarfile.REGTYPE),
    ("perf.data", tarfile.SYMTYPE), ("perf.data", tarfile.LNKTYPE),
    ("perf.data", tarfile.FIFOTYPE)])
def test_an_archive_writes_nowhere_else(tmp_path, monkeypatch, name, kind):
    member = tarfile.TarInfo(name.replace("OUTSIDE", str(tmp_path)))
    member.type = kind
    member.linkname = "" if kind == tarfile.REGTYPE else str(tmp_path / "evil.itrace")
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        archive.addfile(member)
    (tmp_path / "evil.itrace").write_bytes(compress(content.getvalue()))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert attempt(tmp_path / "evil.itrace").returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["evil.itrace"]


def test_a_killed_export_leaves_no_copy_behind(program, tmp_path):
    data = forge.two_threads(program)
    data.trace(2, forge.psb(1, program.again) + program.laps(20000))
    data.switch(1, 2, (10, 10), (10, 10))
    folder = forge.snapshot(tmp_path / "snapshot", data, program)
    archive = tmp_path / "a.itrace"
    archive.write_bytes(compress(subprocess.check_output(["tar", "-C", folder, "-c", "."])))
    with subprocess.Popen([BIN / "itracectl", "export", archive, "--format", "calls"],
                          stdout=subprocess.PIPE, env={"TMPDIR": tmp_path}) as process:
        process.stdout.read(1)
        assert list(tmp_path.glob("itrace-*"))
        process.kill()
    wait_for(lambda: not list(tmp_path.glob("itrace-*")), "the copy to go")


@pytest.mark.parametrize("change, message", [
    (lambda b: b.pop("cpuInfo"), 'has no "cpuInfo"'),
    (lambda b: b.update(type="etm"), 'type is not "intel-pt"'),
    (lambda b: b["processes"][0].update(pid=-1), "processes[0].pid is not a whole number"),
    (lambda b: b["processes"][0].update(threads=3), "threads is not a list"),
    (lambda b: b["processes"][0]["threads"][0].update(iptTrace="gone"), "No such file"),
    (lambda b: b["processes"][0]["threads"][0].update(iptTrace="fifo"), "not a regular file"),
    (lambda b: b.update(cpus=[{"id": 0}]), "tscPerfZeroConversion")])
def test_a_wrong_bundle_names_the_place(program, tmp_path, change, message):
    path = forge.bundle(tmp_path / "bundle", program, b"")
    os.mkfifo(path.parent / "fifo")
    description = json.loads(path.read_text())
    change(description)
    path.write_text(json.dumps(description))
    refused(path, message)


@pytest.mark.parametrize("content, message", [
    (b"", "empty"), (b"hello", "not a recording"), (b'{"type": ', "bad JSON"),
    (b'{"a":' * 100000, "nested too deeply"), (b"2ELIFREP" + bytes(200), "big-endian"),
    ("{}".encode("utf-16"), "not a recording")],
    ids=lambda value: value if isinstance(value, str) else "")
def test_other_files_are_named_for_what_they_are(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    refused(tmp_path / "file", message)


def test_a_failed_export_leaves_the_old_file(tmp_path):
    (tmp_path / "bad").write_text("bad")
    (tmp_path / "out").write_text("precious")
    assert export(tmp_path / "bad", "chrome", "-o", tmp_path / "out", check=False).returncode == 1
    assert (tmp_path / "out").read_text() == "precious"
