"""How the daemon gets on with the rest of a machine."""

import os
import shutil
import subprocess
import time
from pathlib import Path

from bench.daemon import Daemon
from bench.figures import Series, ratios, report
from bench.tools import MIB, Failure, compile_program, run, wait_for, words
from bench.workloads import settle


def overload(folder: Path) -> None:
    """From a crash to its durable snapshot, beside 0, 128 and 512 spinning threads"""
    mob = compile_program("mob.c", folder)
    program = compile_program("words.cc", folder)

    def crash(daemon: Daemon) -> float:
        before = len(os.listdir(daemon.state / "snapshots"))
        subprocess.run(words("prlimit", "--core=0", program, "seconds", 0.05, "crash"))
        start = time.monotonic()
        wait_for(lambda: len(os.listdir(daemon.state / "snapshots")) > before, "the snapshot")
        return time.monotonic() - start

    with Daemon(folder / "daemon", 'trigger.crash.rate = "100/min"') as daemon:
        settle(daemon)
        for threads in 0, 128, 512:
            with subprocess.Popen(words(mob, threads), stdin=subprocess.PIPE,
                                  stdout=subprocess.PIPE) as load:
                # The clock is read by this process, which must not wait for the mob itself.
                os.setpriority(os.PRIO_PROCESS, 0, -20)
                try:
                    if not load.stdout or not load.stdout.readline():
                        raise Failure(f"cannot start {threads} threads")
                    os.setpriority(os.PRIO_PROCESS, load.pid, -20)
                    time.sleep(5)
                    report(f"beside {threads} threads", [crash(daemon) for _ in range(7)], "s",
                           at_most=2)
                finally:
                    os.setpriority(os.PRIO_PROCESS, 0, 0)


def unmount(folder: Path) -> None:
    """How long a mount stays busy after a program of 400 MiB has run from it"""
    mount = folder / "mount"
    mount.mkdir()
    busy: Series = []
    copies: Series = []
    with Daemon(folder / "daemon") as daemon:
        settle(daemon)
        for _ in range(5):
            run("mount", "-t", "tmpfs", "none", mount)
            try:
                program = Path(shutil.copy("/bin/sleep", mount))
                with program.open("ab") as file:
                    file.write(os.urandom(MIB) * 400)
                start = time.monotonic()
                run("sh", "-c", 'sha256sum <"$0" >/dev/null & cp "$0" "$1"; wait', program,
                    folder / "copy")
                copies.append(time.monotonic() - start)
                (folder / "copy").unlink()
                run(program, 0.1)
            finally:
                start = time.monotonic()
                while subprocess.run(words("umount", mount), capture_output=True).returncode != 0:
                    time.sleep(0.01)
                busy.append(time.monotonic() - start)
            time.sleep(5)
    report("until umount succeeds", busy, "s")
    report("  over copying and hashing the file", ratios(busy, copies), "x", at_most=1)
