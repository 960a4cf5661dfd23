"""itracectl and the unix socket, as root, a member of `itrace` and a stranger use them."""

import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from api_support import (MEMBER, QUIET, SMALL, STRANGER, Rpc, archived_manifest, background,
                         public_itracectl, refused, with_itrace_group)
from harness import BIN, compile_program, is_running, run, wait_for

COMMANDS = ["status", "snapshot", "list", "info", "get", "delete", "pin", "unpin", "pause",
            "resume", "lend", "watch", "trigger add", "trigger list", "trigger remove", "perf"]


@pytest.fixture
def subject(scratch):
    return compile_program("api_subject.c", scratch / "api_subject")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command):
    assert f"itracectl {command} " in run(BIN / "itracectl", *command.split(), "--help").stdout


@pytest.mark.parametrize("words, complaint", [
    ("", "Usage"), ("frobnicate", "frobnicate"), ("trigger", "add"), ("delete", "ID"),
    ("get latest", "--output"), ("snapshot --last soon", "--last"), ("snapshot --cpus x", "--cpus"),
    ("snapshot colour=red", "colour"), ("list --since never", "never"), ("lend", "COMMAND"),
    ("perf latest", "ARGUMENTS"), ("--host 127.0.0.1 status", "HOST:PORT"),
    ("--host 127.0.0.1:1 status", "--cert"), ("--socket s --host 127.0.0.1:1 status", "exclude")])
def test_wrong_usage_exits_with_2(scratch, words, complaint):
    result = run(BIN / "itracectl", *words.split(), check=False,
                 env={"ITRACE_SOCKET": str(scratch / "none")})
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_a_missing_or_silent_daemon_is_explained(scratch):
    path = scratch / "socket"
    result = run(BIN / "itracectl", "status", check=False, env={"ITRACE_SOCKET": str(path)})
    assert result.returncode == 1 and f"no daemon is running at {path}" in result.stderr
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        silent.listen()
        for words in (["status"], ["get", "latest", "-o", scratch / "file"]):
            result = run(BIN / "itracectl", *words, "--socket", path, "--timeout=200ms",
                         check=False)
            assert result.returncode == 1 and "did not answer" in result.stderr


def test_life_of_a_snapshot(start_daemon, subject):
    daemon = start_daemon(QUIET)
    assert re.search(r"^sampling +recording", daemon.ctl("status").stdout, re.MULTILINE)
    assert daemon.snapshots() == []
    run(subject)
    name = daemon.ctl("snapshot", "--reason", "slow \033[2J\n", "api_subject").stdout.strip()

    listing = daemon.ctl("list", "api_subject", "--since", "1h ago").stdout
    assert len(listing.splitlines()) == 2 and name in listing and "\033" not in listing
    assert daemon.snapshots("no-such-program") == daemon.snapshots("--since", "2100-01-01") == []
    info = daemon.ctl("info", name[:-2], env={"LANG": "C"}).stdout
    assert name in info and "\033" not in info
    assert re.search(r"CPU \d+ +[.x]*#[#.x]* +.* samples", info)

    assert daemon.json("pin", "latest")["pinned"] and "pinned" in daemon.ctl("list").stdout
    assert not daemon.json("unpin", name)["pinned"]
    assert daemon.json("delete", name)["id"] == name
    gone = daemon.ctl("info", name, check=False)
    assert gone.returncode == 1 and name in gone.stderr
    for deed in ("took", "read", "pinned", "unpinned", "deleted"):
        wait_for(lambda: re.search(rf"uid 0 \(pid \d+\) {deed} snapshot {name}", daemon.log()),
                 f"'{deed}' in the audit log")


def test_info_names_the_core_dump(start_daemon, subject):
    daemon = start_daemon(QUIET)
    with background("sh", "-c", f"ulimit -c 0; exec {subject} crash") as crasher:
        assert crasher.wait() == -signal.SIGSEGV
    name = wait_for(lambda: daemon.snapshots(str(crasher.pid)), "the crash")[0]["id"]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    info = daemon.ctl("info", name).stdout
    assert "11 (SIGSEGV)" in info and f"coredumpctl info {crasher.pid} _BOOT_ID={boot}" in info


def test_get_is_private_whole_and_continues(start_daemon, scratch):
    daemon = start_daemon(SMALL)
    file, part = scratch / "a.itrace", scratch / "a.itrace.part"
    name = daemon.snapshot("-o", file)["id"]
    whole = file.read_bytes()
    assert archived_manifest(file)["id"] == name and file.stat().st_mode & 0o777 == 0o600

    for left_over in (whole[:len(whole) // 2], whole, b"something else", whole + b"more"):
        part.write_bytes(left_over)
        assert daemon.json("get", name, "-o", file)["sha256"] == hashlib.sha256(whole).hexdigest()
        assert file.read_bytes() == whole and not part.exists()
    wait_for(lambda: f"from byte {len(whole) // 2}" in daemon.log(), "the resumption in the log")

    assert subprocess.check_output(
        [BIN / "itracectl", "--socket", daemon.socket, "get", name, "-o", "-"]) == whole
    daemon.ctl("get", "latest", "-o", scratch)
    assert (scratch / f"{name}.itrace").read_bytes() == whole
    assert daemon.ctl("get", "1999", "-o", file, check=False).returncode == 1
    assert file.read_bytes() == whole and not part.exists()
    assert daemon.ctl("snapshot", "-o", scratch / "no/such", check=False).returncode == 1
    assert len(daemon.snapshots()) == 1
    piped = subprocess.check_output(
        [BIN / "itracectl", "--socket", daemon.socket, "snapshot", "-o", "/dev/stdout"])
    assert daemon.json("get", "latest", "-o", file)["sha256"] == hashlib.sha256(piped).hexdigest()


def test_watch_sees_pause_resume_and_snapshots(start_daemon):
    daemon = start_daemon(SMALL)
    with background(BIN / "itracectl", "--socket", daemon.socket, "watch", "--json",
                    stderr=subprocess.PIPE) as watch:
        assert "Watching" in watch.stderr.readline()
        assert daemon.json("pause", "--for", "1h")["state"] == "paused"
        assert daemon.json("resume")["state"] == "recording"
        name = daemon.snapshot()["id"]
        events = []
        while not events or events[-1].get("snapshot", {}).get("id") != name:
            events.append(json.loads(watch.stdout.readline()))
        assert [event["kind"] for event in events].count("state_changed") >= 2
        daemon.stop()
        assert watch.wait(60) == 1


def test_lend_passes_the_status_on_and_ends_when_killed(start_daemon):
    daemon = start_daemon(SMALL)
    assert daemon.ctl("lend", "--", "sh", "-c", "exit 7", check=False).returncode == 7
    assert daemon.ctl("lend", "--", "sh", "-c", "kill $$", check=False).returncode == 143
    assert daemon.ctl("lend", "--", "/no/such", check=False).returncode == 127
    with background(BIN / "itracectl", "--socket", daemon.socket, "lend", "--", "sh", "-c",
                    "echo $$; exec cat", stdin=subprocess.PIPE) as lend:
        borrower = int(lend.stdout.readline())
        returned = f"(pid {lend.pid}) returned Intel PT"
        assert returned not in daemon.log()
        lend.kill()
        wait_for(lambda: returned in daemon.log(), "the end of the loan")
        assert is_running(borrower)


def test_triggers(start_daemon, subject):
    daemon = start_daemon(SMALL)
    function = ["trigger", "add", "spin", "on=function", "binary=./api_subject"]
    missing = daemon.ctl(*function, "function=spin_a_whale", cwd=subject.parent, check=False)
    assert missing.returncode == 1 and "spin_a_whale" in missing.stderr
    assert daemon.ctl("trigger", "add", "odd", "on=weekdays", check=False).returncode == 2
    daemon.ctl(*function, "function=spin_a_while", cwd=subject.parent)
    assert f"spin_a_while in {subject}" in daemon.ctl("trigger", "list").stdout
    assert daemon.ctl("trigger", "add", "spin", "on=oom", check=False).returncode == 1
    run(subject)
    assert wait_for(daemon.snapshots, "the trigger")[0]["trigger"]["name"] == "spin"
    daemon.ctl("trigger", "remove", "spin")
    assert "spin" not in daemon.ctl("trigger", "list").stdout


def test_the_group_takes_and_reads_and_strangers_do_nothing(start_daemon, scratch, subject):
    daemon = start_daemon(QUIET, with_itrace_group(scratch))
    itracectl = public_itracectl(scratch)
    for folder in (daemon.folder, daemon.runtime):
        folder.chmod(0o755)
    temporary = scratch / "tmp"
    temporary.mkdir()
    temporary.chmod(0o777)

    def ctl(user, *words):
        return run(itracectl, "--socket", daemon.socket, *words, check=False, cwd="/",
                   env={"PATH": os.environ["PATH"], "TMPDIR": str(temporary)}, **user)

    run(subject)
    assert ctl(MEMBER, "snapshot", "api_subject").returncode == 0
    assert "uid 65534" in daemon.snapshots()[0]["trigger"]["requested_by"]
    assert "spin_a_while" in ctl(MEMBER, "perf", "latest", "--", "script", "--no-inline").stdout
    assert not list(temporary.iterdir())
    for words in ("delete latest", "pin latest", "pause", "resume", "lend -- true",
                  "trigger add x on=oom", "trigger remove crash"):
        result = ctl(MEMBER, *words.split())
        assert result.returncode == 1 and "lacks the role administer" in result.stderr

    assert "permission denied for" in ctl(STRANGER, "status").stderr
    daemon.socket.chmod(0o666)
    for words in ("status", "snapshot", "list", "get latest -o -", "watch"):
        daemon.ctl("status")  # Root has just had the descriptor that the stranger would get.
        result = ctl(STRANGER, *words.split())
        assert (result.returncode, result.stdout) == (1, "") and "no role" in result.stderr


def test_socket_activation(start_daemon):
    activate = """if True:
        import os, socket, sys
        folder = sys.argv[sys.argv.index("--runtime-dir") + 1]
        os.makedirs(folder, exist_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(folder + "/itraced.sock")
        listener.listen()
        os.set_inheritable(os.dup2(listener.detach(), 3), True)
        os.environ.update(LISTEN_FDS="1", LISTEN_PID=str(os.getpid()))
        os.execv(sys.argv[1], sys.argv[1:])"""
    daemon = start_daemon(SMALL, [sys.executable, "-c", activate])
    daemon.stop()
    assert daemon.socket.exists()


def test_calls_start_no_threads_and_leave_none_awake(start_daemon):
    daemon = start_daemon(SMALL)
    tasks = Path(f"/proc/{daemon.process.pid}/task")

    def wakeups():
        return sum(int(re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", status)[1])
                   for status in map(Path.read_text, tasks.glob("*/status"))
                   if re.match(r"Name:\s+itraced-(grpc|query|send)", status))

    with Rpc(f"unix:{daemon.socket}") as rpc:
        before = set(os.listdir(tasks))
        for _ in range(50):
            rpc.GetStatus()
            rpc.ListSnapshots()
        assert len(set(os.listdir(tasks)) - before) <= 1  # gRPC's timers may take a second thread.

    def at_rest():
        count = wakeups()
        time.sleep(1.5)
        return wakeups() == count

    wait_for(at_rest, "the API's threads to sleep")


def test_requests_are_validated_and_limited(start_daemon):
    daemon = start_daemon(SMALL)
    with Rpc(f"unix:{daemon.socket}") as rpc:
        for fields in ({"reason": "x" * 1025}, {"after": {"seconds": 601}}, {"cpus": [1 << 31]},
                       {"last": {"seconds": -1}}, {"last": {"seconds": 1 << 62}},
                       {"match": ["colour=red"]}):
            with refused("INVALID_ARGUMENT"):
                rpc.TakeSnapshot(**fields)
        with refused("RESOURCE_EXHAUSTED", "65536"):
            rpc.TakeSnapshot(reason="x" * 100_000)
        with refused("INVALID_ARGUMENT", "GetSnapshotRequest"):
            rpc.channel.unary_unary("/itrace.v1.Recorder/GetSnapshot")(b"\xff")
        with refused("UNIMPLEMENTED"):
            rpc.channel.unary_unary("/itrace.v1.Recorder/Reboot")(b"")
        with refused("DEADLINE_EXCEEDED"):
            list(rpc.Watch(timeout=0.2))

        watchers = [rpc.Watch() for _ in range(32)]
        for watcher in watchers:
            watcher.initial_metadata()
        with refused("RESOURCE_EXHAUSTED", "32 watchers"):
            list(rpc.Watch())

        request = rpc.messages.ListTriggersRequest()
        with refused("RESOURCE_EXHAUSTED", "200 requests a second"):
            for _ in range(100):
                for call in [rpc.stub.ListTriggers.future(request) for _ in range(200)]:
                    call.result()
        assert rpc.GetStatus().state == "recording"


def test_clients_beyond_the_limit_are_told_why(start_daemon):
    daemon = start_daemon(SMALL)
    idle = [socket.socket(socket.AF_UNIX) for _ in range(256)]
    for client in idle:
        client.connect(str(daemon.socket))
    assert "too many clients" in daemon.ctl("status", check=False).stderr
    for client in idle:
        client.close()
    wait_for(lambda: daemon.ctl("status", check=False).returncode == 0, "room for a client")
