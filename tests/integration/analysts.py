"""What the tests of signatures and of the long history share."""

from pathlib import Path

from harness import wait_for


def analysts(daemon):
    """The pids of its itraced-analyst processes that have given up root."""
    found = []
    for children in Path(f"/proc/{daemon.process.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            try:
                status = Path(f"/proc/{pid}/status").read_text()
            except OSError:
                continue
            if "itraced-analyst" in status and "Seccomp:\t2" in status and "zombie" not in status:
                found.append(int(pid))
    return found


def analysed(daemon, count, *match):
    """The snapshots, once there are so many and each has its analysis."""
    def ready():
        snapshots = daemon.snapshots(*match)
        done = len(snapshots) >= count and all("analysis" in each for each in snapshots)
        return done and snapshots

    return wait_for(ready, f"the analysis of {count} crashes")
