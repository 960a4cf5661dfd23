"""What the tests of notifications and of uploads share."""

import subprocess
from pathlib import Path

from harness import wait_for
from subjects import finish

OURS = '[trigger.crash]\nmatch = ["exe=*/itrace-*"]\nscope = "process"\nrate = "1000/min"\n'
HOSTILE = "$(id)`id`<!channel>\"'&@here\x1b[2J"


def destination(daemon, name):
    (found,) = [each for each in daemon.status()["destinations"] if each["name"] == name]
    return found


def await_count(daemon, name, field, count, timeout=60):
    wait_for(lambda: int(destination(daemon, name)[field]) >= count, f"{count} {field} of {name}",
             timeout)
    return destination(daemon, name)


def crash(program, *arguments, **options):
    return finish(program, *arguments, stderr=subprocess.DEVNULL, **options)


def couriers(daemon):
    pids = [pid for children in Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
            for pid in children.read_text().split()]
    return [int(pid) for pid in pids if "courier" in Path(f"/proc/{pid}/comm").read_text()]
