"""Stock gdb runs backwards through a crash that the PT model traced."""

import json
import re
import subprocess

import pytest

from test_decode import BUILD
from vm import workloads

SOURCE = (workloads.SOURCES / "sessions.c").read_text().splitlines()
CAUSE, CRASH = (next(number for number, line in enumerate(SOURCE, 1) if f"// The {what}." in line)
                for what in ("cause", "crash"))


def crash(guest, itraced, command, config=""):
    itraced.start(config)
    return itraced.await_triggered(int(guest.run(command, check=False).stdout.split()[0]))


def debug(snapshot, *commands):
    """What each command printed."""
    words = [word for command in commands for word in ("-ex", "echo @@\\n", "-ex", command)]
    text = subprocess.run([BUILD / "bin" / "itracectl", "debug", snapshot.folder, "--", "-batch",
                           "-nx", *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                          text=True, timeout=120).stdout
    print(text)
    return text.split("@@\n")[1:]


def stack(text):
    return re.findall(r"(?m)^#\d+ +(?:0x\w+ in )?(\w+) \(", text)


@pytest.mark.parametrize("level", ["O0", "O2"])
@pytest.mark.essential
def test_back_to_the_store_that_cleared_the_pointer(guest, itraced, level):
    snapshot = crash(guest, itraced, f"/opt/workloads/sessions-{level}")
    *_, calls, argument, _, _, end = debug(snapshot, "break clear_pointer", "reverse-continue",
                                           "bt", "print session", "delete", "continue", "bt")
    assert stack(calls) == ["clear_pointer", "main"] and "<sessions+16>" in argument
    assert stack(end) == ["greet", "main"]

    *_, stop, calls = debug(snapshot, "watch -l sessions[1].user", "reverse-continue", "bt")
    assert f"sessions.c:{CAUSE}" in calls and stack(calls) == ["clear_pointer", "main"]
    assert "not known" in stop  # A system call lies between.

    shown = json.loads(itraced.ctl(f"--json show {snapshot.manifest['id']}").stdout)
    assert re.fullmatch(r"The pointer was loaded from (session->|sessions\[1\]\.)user, which "
                        rf"clear_pointer set to 0 at sessions.c:{CAUSE}, [\d.]+ .s earlier\. "
                        r"Not every write since then is known\.",
                        shown["diagnosis"][1])


def test_every_way_of_stepping(guest, itraced):
    snapshot = crash(guest, itraced, "/opt/workloads/sessions-O0")
    moves = [("reverse-next", "greet", CRASH), ("reverse-next", "greet", CRASH - 1),
             ("reverse-step", "checksum", None), ("tbreak square", "checksum", None),
             ("reverse-continue", "square", None), ("reverse-finish", "checksum", None),
             ("step", "square", None), ("finish", "checksum", None), ("finish", "greet", CRASH - 2),
             ("next", "greet", CRASH - 1), ("next", "greet", CRASH)]
    found = debug(snapshot, *(word for move in moves for word in (move[0], "bt")))
    callers = ["square", "checksum", "greet", "main"]
    for (move, function, line), calls in zip(moves, found[1::2], strict=True):
        assert stack(calls) == callers[callers.index(function):], move
        assert line is None or calls.splitlines()[0].endswith(f":{line}"), move

    *_, number, _, total = debug(snapshot, "break square", "reverse-continue", "reverse-continue",
                                 "print number", "up", "print sum")
    assert number.endswith("= 298\n") and total.endswith(f"= {sum(n * n for n in range(298))}\n")

    here, _, before, _, again, start, _ = debug(snapshot, "print $pc", "reverse-stepi", "print $pc",
                                                "stepi", "print $pc", "reverse-continue", "bt")
    assert here[2:] == again[2:] != before[2:] and "begins here" in start


@pytest.mark.essential
def test_all_threads_are_at_one_moment(guest, itraced):
    snapshot = crash(guest, itraced, "/opt/workloads/sessions-O0 thread")
    waiting, _, _, culprit, _, other = debug(snapshot, "thread apply 2 bt", "break clear_pointer",
                                             "reverse-continue", "bt", "thread 1", "bt")
    assert "log_out" in stack(waiting) and "clear_pointer" not in waiting
    assert stack(culprit)[:2] == ["clear_pointer", "log_out"]
    assert "main" in stack(other) and "greet" not in other


def test_a_store_stops_though_no_value_is_known(guest, itraced):
    snapshot = crash(guest, itraced, "/opt/workloads/sessions-O0")
    _, stop, calls = debug(snapshot, "watch -l far.parent", "reverse-continue", "bt")
    assert "This is a store to" in stop and stack(calls) == ["main"]


def test_a_gap_stops_once(guest, itraced, overflow_after):
    overflow_after(5000)  # In the 6,000 of `checksum`, however many the C library runs before it.
    # A sample that fell before the gap would give the registers back, and with them the callers.
    snapshot = crash(guest, itraced, "/opt/workloads/sessions-O0", "sampling.enabled = false")
    first, _, calls, second = debug(snapshot, "reverse-continue", "reverse-stepi", "bt",
                                    "reverse-continue")
    assert "a gap here (overflow" in first and "begins here" in second
    assert len(stack(calls)) == 1


# The guest has no gdb. This asks for the word at the address that is its last argument.
READER = """#!/usr/bin/python3
import os, socket, sys
with socket.socket(socket.AF_UNIX) as link:
    link.connect(os.path.dirname(sys.argv[sys.argv.index("-x") + 1]) + "/socket")
    link.sendall(f"$m{int(sys.argv[-1]):x},8#00".encode())
    print(link.recv(100).decode())
"""


def test_the_core_dump_gives_the_rest_of_memory(guest, itraced, tmp_path):
    trigger = crash(guest, itraced, "ulimit -c unlimited; /opt/workloads/sessions-O0").trigger
    guest.wait_until(f"coredumpctl list {trigger['pid']}")
    (tmp_path / "gdb").write_text(READER)
    guest.run(f"install -D {guest.put(tmp_path / 'gdb')} /tmp/reader/gdb")
    command = f"/usr/bin/itracectl debug latest -- {int(trigger['registers']['sp']) - 8192}"
    with_core = guest.run(f"PATH=/tmp/reader:$PATH {command}")
    without = guest.run(f"PATH=/tmp/reader {command}; rm -r /tmp/reader")
    assert "from its core dump" in with_core.stderr and re.match(r"\+\$\w{16}#", with_core.stdout)
    assert without.stderr == "" and without.stdout.startswith("+$E01#")
