"""Runs the real programs on the host's kernel, in temporary directories."""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ITRACE_BUILD_DIR", ROOT / "build")).resolve()
BIN = BUILD / "bin"
PROGRAMS = Path(__file__).resolve().parent / "programs"
# What a program needs in order to link this build's libitrace. Empty unless it is sanitized;
# a sanitizer's own memory then makes the limits on ours meaningless.
SANITIZE = [f"-fsanitize={names}" for cache in BUILD.glob("CMakeCache.txt")
            for names in re.findall(r"^ITRACE_SANITIZE:\w+=(.+)", cache.read_text(), re.MULTILINE)]

# Keeps a test's daemon off the machine's own bus and its PT, independent of the free space, and
# from adding a long history to what a test has put into the rings.
BASE_CONFIG = """
[dbus]
enabled = false
[pt]
enabled = false
[history]
enabled = false
[store]
keep_free = "64M"
"""


def ptrace(request, tid, data=0):
    number = {"continue": 7, "detach": 17, "seize": 0x4206, "interrupt": 0x4207}[request]
    assert ctypes.CDLL(None).ptrace(number, tid, None, ctypes.c_long(data)) == 0


def wait_for(condition, what, timeout=60):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return value


def run(*command, check=True, timeout=120, **options):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            errors="replace", timeout=timeout, **options)
    assert not check or result.returncode == 0, f"{command}: {result.returncode}\n{result.stderr}"
    return result


def compile_program(source, output, *flags):
    """Builds a file of programs/, without frame pointers."""
    compiler = "c++" if str(source).endswith(".cc") else "cc"
    run(compiler, "-O1", "-g", "-fomit-frame-pointer", "-pthread", PROGRAMS / source, "-o", output,
        *flags)
    return Path(output)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Daemon:
    """An itraced with directories of its own. `prefix` is a command to run it under."""

    def __init__(self, folder, config="", prefix=()):
        self.folder = Path(folder)
        self.runtime = self.folder / "run"
        self.state = self.folder / "state"
        self.socket = self.runtime / "itraced.sock"
        self.request_socket = self.runtime / "request" / "request.sock"
        self.config = self.folder / "itraced.toml"
        self.drop_in = self.folder / "conf.d" / "test.toml"
        self.log_file = self.folder / "log"
        self.prefix = list(prefix)
        self.programs = BIN
        self.process = None
        self.keepers = set()
        self.drop_in.parent.mkdir(parents=True)
        self.config.write_text(BASE_CONFIG)
        self.drop_in.write_text(config)

    def start(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [*self.prefix, self.programs / "itraced", "--config", self.config,
                 "--runtime-dir", self.runtime, "--state-dir", self.state],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def answers():
            assert self.process.poll() is None, self.log()
            return self.socket.exists() and self.ctl("status", check=False).returncode == 0

        wait_for(answers, "the daemon to answer")
        self.status()
        return self

    def ctl(self, *arguments, **options):
        return run(self.programs / "itracectl", "--socket", self.socket, *arguments, **options)

    def json(self, *arguments):
        return json.loads(self.ctl("--json", *arguments).stdout)

    def status(self):
        status = self.json("status")
        if status.get("keeper_pid"):
            self.keepers.add(status["keeper_pid"])
        return status

    def snapshot(self, *arguments):
        return self.json("snapshot", *arguments)

    def snapshots(self, *arguments):
        return self.json("list", *arguments)["snapshots"]

    def log(self):
        return self.log_file.read_text(errors="replace")

    def reload(self, config):
        before = self.log().count("reload")
        self.drop_in.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log().count("reload") > before, "the reload")

    @contextlib.contextmanager
    def frozen(self):
        """What happens in here is over before the daemon can look."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        yield
        self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def holding(self, thread):
        """Only the thread of that name stands still in here."""
        any_thread = 0x40000000
        (tid,) = [int(comm.parent.name)
                  for comm in Path(f"/proc/{self.process.pid}/task").glob("*/comm")
                  if comm.read_text() == thread + "\n"]
        ptrace("seize", tid)
        ptrace("interrupt", tid)
        os.waitpid(tid, any_thread)
        try:
            yield
        finally:
            ptrace("detach", tid)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        """Stops the daemon cleanly, and any keeper that outlived one."""
        status = 0
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.terminate()
            try:
                status = self.process.wait(60)
            except subprocess.TimeoutExpired:
                self.kill()
                status = "a hang"
        # A daemon may have died before it could name its keeper.
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX,
                                                         socket.SOCK_SEQPACKET) as probe:
            probe.settimeout(5)
            probe.connect(str(self.runtime / "keeper.sock"))
            peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            self.keepers.add(struct.unpack("3i", peer)[0])
        for pid in filter(is_running, self.keepers):
            if str(self.runtime) in Path(f"/proc/{pid}/cmdline").read_text(errors="replace"):
                os.kill(pid, signal.SIGKILL)
        self.keepers.clear()
        assert status == 0, f"the daemon ended with {status}\n{self.log()}"


def perf_script(snapshot, *arguments):
    """What stock perf prints for a snapshot."""
    path = Path(snapshot["path"])
    return run("perf", "--buildid-dir", path / "buildid", "script", "-i", path / "perf.data",
               "--no-inline", *arguments).stdout
