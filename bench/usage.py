"""What a running process uses, according to the kernel."""

import os
import time
from pathlib import Path


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def children(pid: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text(errors="replace").rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
        except (FileNotFoundError, ProcessLookupError):
            pass
    return found


def cpu_seconds(pid: int) -> float:
    """Of all its threads to the nanosecond, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    waited = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return waited + time.clock_gettime((~pid << 3) | 2)  # As clock_getcpuclockid(3) does.


def status_bytes(pid: int, field: str) -> int:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith(field + ":"):
            return int(line.split()[1]) * 1024
    return 0


def memory_file_bytes(pid: int) -> int:
    """The memory files that it holds: the journal, and copies of rings."""
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            if os.readlink(link).startswith("/memfd:"):
                status = link.stat()
                files[status.st_ino] = status.st_blocks * 512
        except FileNotFoundError:
            pass
    return sum(files.values())


def anonymous_bytes(pid: int) -> int:
    return status_bytes(pid, "RssAnon")


def ring_bytes(pid: int) -> int:
    """Its mappings of perf rings, every page of which is locked."""
    total = 0
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if line.endswith("[perf_event]"):
            start, end = line.split()[0].split("-")
            total += int(end, 16) - int(start, 16)
    return total


def count(pid: int, folder: str) -> int:
    """Its descriptors ("fd") or threads ("task")."""
    return len(os.listdir(f"/proc/{pid}/{folder}"))
