"""A running guest: QEMU, a shared folder, and a channel to the agent in boot/."""

import contextlib
import itertools
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import image, workloads

SHARED = Path("/mnt/host")
BOOT_SECONDS = 180
TIMED_OUT = 124
RETRANSLATE_SECONDS = 15

CPU = "Nehalem,+rdtscp"  # perf wants an Intel one.

# tsc=reliable gives perf its time conversion. Mitigations would slow every stepped instruction,
# and the watchdogs would blame the guest for a busy host.
KERNEL_ARGUMENTS = """console=ttyS0 loglevel=5 tsc=reliable mitigations=off nowatchdog
    no_timer_check rcupdate.rcu_cpu_stall_suppress=1 cryptomgr.notests init_on_alloc=0 audit=0
    apparmor=0 systemd.show_status=0""".split()


class GuestError(Exception):
    """The guest did not boot or answer, or a checked command failed."""


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str


class Guest:
    """Emulated CPUs and a disk whose changes are thrown away. Use `booted` to get one.

    `shared` is a host folder that the guest has at /mnt/host. Not thread-safe.
    """

    def __init__(self, disk: image.Image, shared: Path, scratch: Path, cpus: int) -> None:
        self.shared = shared
        self.console = shared / "console.log"
        self._image = disk
        self._cpus = cpus
        self._socket_path = scratch / "agent"
        self._debugger_path = scratch / "debugger"
        self._jobs = shared / ".jobs"
        self._job_numbers = itertools.count()
        self._answers: dict[str, int] = {}
        self._received = b""
        self._qemu: subprocess.Popen[bytes] | None = None
        self._channel: socket.socket | None = None

    def run(self, script: str, *, check: bool = True, timeout: int = 300) -> Result:
        """Runs a script as root under `bash -e -o pipefail`; with `check`, failure raises."""
        job = self._send(script, timeout)
        status = self._await(job, timeout + 60)
        out, err = (self._jobs.joinpath(f"{job}.{name}").read_text(errors="replace")
                    for name in ("out", "err"))
        if check and status != 0:
            how = f"timed out after {timeout} s" if status == TIMED_OUT else f"exited with {status}"
            raise GuestError(f"`{script.strip()}` {how}\n{out[-3000:]}{err[-3000:]}")
        return Result(status, out, err)

    def wait_until(self, condition: str, *, timeout: int = 120) -> None:
        """Repeats a shell condition inside the guest until it holds."""
        self.run(f"until {{ {condition}\n}} >/dev/null 2>&1; do sleep 0.2; done", timeout=timeout)

    def write(self, path: str, text: str) -> None:
        quoted = shlex.quote(path)
        self.run(f"printf %s {shlex.quote(text)} | install -D -m 644 /dev/stdin {quoted}")

    def put(self, source: Path) -> Path:
        """Copies a host file or folder into the shared folder; returns its path in the guest."""
        if source.is_dir():
            shutil.copytree(source, self.shared / source.name, dirs_exist_ok=True)
        else:
            shutil.copy(source, self.shared)
        return SHARED / source.name

    def fetch(self, path: str) -> Path:
        """Copies a guest file or folder out; returns its path on the host."""
        name = f"fetched-{next(self._job_numbers)}"
        self.run(f"mkdir {SHARED / name}; cp -R {shlex.quote(path)} {SHARED / name}")
        return self.shared / name / Path(path).name

    def install(self, *packages: Path) -> None:
        self.run("dpkg -i " + shlex.join(str(self.put(package)) for package in packages))

    def reboot(self) -> None:
        """Reboots through systemd. The disk keeps its changes."""
        self._send("systemctl reboot", 60)
        self._await_boot()

    def reset(self) -> None:
        """Restarts at once, with no shutdown. What is only in the page cache is lost."""
        self._send("echo b >/proc/sysrq-trigger", 60)
        self._await_boot()

    def retranslate(self) -> None:
        """Makes QEMU forget the code that it has translated, as a debugger's step does.

        When the kernel patches code that another CPU runs, as `schedule` is at each start and
        stop of the daemon, QEMU 7.2 can keep the patch's breakpoint, and the guest spins on it.
        """
        with socket.socket(socket.AF_UNIX) as debugger:
            debugger.settimeout(2)
            debugger.connect(str(self._debugger_path))

            def hear(reply: bytes) -> bool:
                with contextlib.suppress(TimeoutError):
                    heard = b""
                    while reply not in heard and (more := debugger.recv(4096)):
                        heard += more
                    return reply in heard
                return False

            hear(b"$T")
            debugger.sendall(b"+$s#73")
            if not hear(b"$T"):  # An idle CPU takes no step.
                debugger.sendall(b"\x03")
                hear(b"$T")
            debugger.sendall(b"+$D#44")
            hear(b"$OK")

    def start(self) -> None:
        shutil.rmtree(self._jobs, ignore_errors=True)
        self._jobs.mkdir()
        try:
            self._start_qemu()
        except GuestError as error:
            # A rare boot hangs under emulation, before anything of ours has run.
            print(f"booting once more after: {error}", file=sys.stderr)
            self.stop()
            self._start_qemu()

    def stop(self) -> None:
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
        if self._channel:
            self._channel.close()
        self._qemu = self._channel = None
        self._received = b""

    def _start_qemu(self) -> None:
        def option(path: Path) -> str:
            return str(path).replace(",", ",,")

        self._socket_path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self._socket_path))
            listener.listen()
            listener.settimeout(60)
            # setpriv makes QEMU die with us, however we end.
            self._qemu = subprocess.Popen([
                "setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", "-nodefaults",
                "-accel", "tcg", "-cpu", CPU, "-smp", str(self._cpus), "-m", "2G",
                "-display", "none", "-nic", "none", "-serial", f"file:{self.console}",
                "-kernel", self._image.kernel, "-initrd", self._image.initramfs,
                "-append", " ".join(KERNEL_ARGUMENTS),
                "-drive", f"file={option(self._image.disk)},format=raw,if=virtio,snapshot=on",
                "-virtfs", f"local,path={option(self.shared)},mount_tag=host,security_model=none",
                "-device", "virtio-serial", "-device", "virtserialport,chardev=agent",
                "-chardev", f"socket,id=agent,path={option(self._socket_path)}",
                "-gdb", f"unix:{option(self._debugger_path)},server=on,wait=off",
            ], stdin=subprocess.DEVNULL)
            try:
                self._channel = listener.accept()[0]
            except TimeoutError:
                raise GuestError("QEMU did not start; its message is above") from None
        self._await_boot()

    def _await_boot(self) -> None:
        self._await("boot", BOOT_SECONDS)
        self.run("systemctl is-system-running --wait", check=False, timeout=BOOT_SECONDS)

    def _send(self, script: str, timeout: int) -> str:
        assert self._channel, "the guest is not running"
        job = str(next(self._job_numbers))
        (self._jobs / f"{job}.sh").write_text(script + "\n")
        self._channel.sendall(f"{job} {timeout}\n".encode())
        return job

    def _await(self, job: str, seconds: int) -> int:
        assert self._channel, "the guest is not running"
        deadline = time.monotonic() + seconds
        retranslated = time.monotonic()
        self._channel.settimeout(2)
        while job not in self._answers:
            try:
                received = self._channel.recv(4096)
            except TimeoutError:
                if b"Kernel panic" in self.console.read_bytes():
                    raise self._failure("the guest's kernel panicked") from None
                if time.monotonic() > deadline:
                    raise self._failure(f"the guest was silent for {seconds} s") from None
                if time.monotonic() > retranslated + RETRANSLATE_SECONDS:
                    self.retranslate()
                    retranslated = time.monotonic()
                continue
            if not received:
                raise self._failure("QEMU exited")
            *lines, self._received = (self._received + received).split(b"\n")
            for name, status in map(bytes.split, lines):
                self._answers[name.decode()] = int(status)
        return self._answers.pop(job)

    def _failure(self, what: str) -> GuestError:
        console = self.console.read_text(errors="replace")
        return GuestError(f"{what}; its console ends:\n{console[-6000:]}")


@contextlib.contextmanager
def booted(shared: Path, release: str | None = None, cpus: int = 2) -> Iterator[Guest]:
    """Boots a guest with the workloads in /opt/workloads, building the image if need be.

    Guests take turns, since each can keep two cores busy.
    """
    disk = image.build(release or image.default_release())
    programs = workloads.build()
    with image.locked("guest"), tempfile.TemporaryDirectory(prefix="itrace-guest-") as scratch:
        guest = Guest(disk, shared.resolve(), Path(scratch), cpus)
        try:
            guest.start()
            staged = guest.put(programs)
            guest.run(f"cp -R {staged} /opt/workloads; chmod -R a+rX /opt/workloads")
            shutil.rmtree(guest.shared / staged.name)
            yield guest
        finally:
            guest.stop()
