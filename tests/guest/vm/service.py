"""Drives the installed package in the guest, through systemctl and itracectl."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import image
from .machine import SHARED, Guest, Result
from .perf import Recording

Json = dict[str, Any]
T = TypeVar("T")

CONFIG = "/etc/itraced/conf.d/test.toml"
# Read before CONFIG. Samples come by the wall clock, so at the default rate they would take much
# of an emulated CPU's time, and a ring would hold too little of a test. So would the long history.
BASE_CONFIG = "/etc/itraced/conf.d/base.toml"
BASE_SETTINGS = 'memory_limit = "10%"\n[sampling]\nfrequency = 29\n[history]\nenabled = false\n'
UNIT_DROP_IN = "/run/systemd/system/itraced.service.d/test.conf"
# The number of open PT events, whoever holds them.
PT_EVENTS = "/sys/module/pt_model/refcnt"


def build_package() -> Path:
    """The .deb of this checkout, unless ITRACE_PACKAGE names another."""
    if given := os.environ.get("ITRACE_PACKAGE"):
        return Path(given)
    script = image.GUEST_DIR.parents[1] / "scripts/package"
    output = subprocess.run([script], check=True, stdout=subprocess.PIPE, text=True).stdout
    return Path(output.splitlines()[-1])


def wait_for(condition: Callable[[], T], what: str, seconds: int = 120) -> T:
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.3)
    return value


def source(status: Json, name: str) -> Json:
    found: list[Json] = [entry for entry in status["sources"] if entry["name"] == name]
    return found[0]


def event_ids(status: Json) -> dict[tuple[str, int], int]:
    """The kernel's id of each source's event on each CPU."""
    return {(entry["name"], ring.get("cpu", 0)): int(ring["event_id"])
            for entry in status["sources"] for ring in entry.get("rings", [])}


def loss_reasons(status_or_manifest: Json) -> set[str]:
    return {loss["reason"] for loss in status_or_manifest.get("losses", [])}


class Snapshot(Recording):
    """A snapshot that was copied to the host. `folder` is whole, and `manifest` its description."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / "perf.data", folder / "buildid")
        self.folder = folder
        self.manifest: Json = json.loads((folder / "manifest.json").read_text())
        self.trigger: Json = self.manifest["trigger"]

    def coverage(self, name: str, cpu: int) -> Json:
        found: list[Json] = [entry for entry in self.manifest["coverage"]
                             if (entry["source"], entry.get("cpu", 0)) == (name, cpu)]
        return found[0]


class Service:
    """itraced under systemd. It starts out stopped, and `reset` brings it back to that."""

    def __init__(self, guest: Guest) -> None:
        self.guest = guest

    def start(self, config: str = "") -> Json:
        """Starts recording with a drop-in configuration; returns the status."""
        script = f"{self.configuring(config)}; systemctl start itraced; itracectl --json status"
        status: Json = json.loads(self.guest.run(script).stdout)
        return status

    @staticmethod
    def configuring(config: str) -> str:
        """A shell command that replaces the drop-in configuration."""
        return f"printf %s {shlex.quote(config)} >{CONFIG}"

    def ctl(self, arguments: str, check: bool = True) -> Result:
        return self.guest.run(f"itracectl {arguments}", check=check)

    def json(self, arguments: str) -> Json:
        parsed: Json = json.loads(self.ctl(f"--json {arguments}").stdout)
        return parsed

    def status(self) -> Json:
        return self.json("status")

    def await_status(self, condition: Callable[[Json], bool], what: str) -> Json:
        return wait_for(lambda: status if condition(status := self.status()) else {}, what)

    def await_pt(self, state: str) -> Json:
        return self.await_status(lambda s: source(s, "pt")["state"] == state, f"PT to be {state}")

    def snapshots(self, arguments: str = "") -> list[Json]:
        listed: list[Json] = self.json(f"list {arguments}")["snapshots"]
        return listed

    def snapshot(self, arguments: str = "") -> Snapshot:
        """Takes a snapshot and copies it to the host."""
        return self.fetch(self.json(f"snapshot {arguments}"))

    def await_listed(self, match: str = "") -> Snapshot:
        """The oldest snapshot that `itracectl list MATCH` shows, once there is one."""
        return self.fetch(wait_for(lambda: self.snapshots(match), f"a snapshot {match}")[0])

    def await_triggered(self, pid: int) -> Snapshot:
        """The snapshot that a process has caused, or is about to."""
        def caused() -> list[Json]:
            return [entry for entry in self.snapshots() if entry["trigger"].get("pid") == pid]

        return self.fetch(wait_for(caused, f"a snapshot caused by process {pid}")[0])

    def fetch(self, listed: Json) -> Snapshot:
        """Copies a snapshot out. Code crosses once, but a copy gets only the files it has."""
        folder = self.guest.shared / "snapshots" / listed["id"]
        pool = self.guest.shared / "code"
        shutil.rmtree(folder, ignore_errors=True)
        pool.mkdir(exist_ok=True)
        pooled = [str(path.relative_to(pool)) for path in pool.glob("buildid/**/*")]
        (self.guest.shared / "pooled").write_text("\n".join(pooled))
        # One archive, since each file would take many slow round trips.
        names = self.guest.run(f"""cd {listed["path"]}
            find -L * -type f >/tmp/files
            grep -vxFf {SHARED}/pooled /tmp/files |
              tar -ch --hard-dereference -b 1000 -T - -f {SHARED}/snapshot.tar
            cat /tmp/files""").stdout.splitlines()
        subprocess.run(["tar", "-xf", self.guest.shared / "snapshot.tar", "-C", pool], check=True)
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(pool / name, folder / name)
        return Snapshot(folder)

    def fetch_all(self) -> list[Snapshot]:
        """Copies out every folder in the store, listed or not."""
        store = self.guest.shared / "store"
        shutil.rmtree(store, ignore_errors=True)
        self.guest.run(f"tar -c -b 1000 -f {SHARED}/store.tar -C /var/lib/itraced/snapshots .")
        shutil.unpack_archive(self.guest.shared / "store.tar", store)
        return [Snapshot(folder) for folder in store.iterdir()]

    def signal(self, name: str, unit: str = "itraced") -> None:
        self.guest.run(f"systemctl kill --kill-who=main --signal={name} {unit}")

    def kill(self) -> None:
        """Kills the daemon with SIGKILL. It stays down until `revive`."""
        self.guest.run(f"""mkdir -p {os.path.dirname(UNIT_DROP_IN)}
            if [ ! -e {UNIT_DROP_IN} ]; then
              printf '[Service]\\nRestartSec=1h\\n' >{UNIT_DROP_IN}; systemctl daemon-reload
            fi
            systemctl kill --kill-who=main --signal=KILL itraced
            until [ $(systemctl show -P SubState itraced) = auto-restart ]; do sleep 0.1; done""")

    def revive(self) -> Json:
        script = "systemctl restart itraced; itracectl --json status"
        status: Json = json.loads(self.guest.run(script).stdout)
        return status

    def reset(self) -> str:
        """Stops recording, forgets configuration and snapshots, and returns the log since then."""
        return self.guest.run(f"""systemctl stop itraced itraced.socket itraced-keeper
            if rm /run/systemd/system/itraced*.d/test.conf; then systemctl daemon-reload; fi
            rm -rf {CONFIG} /var/lib/itraced/{{snapshots/*,history,bugs,outbox}}
            journalctl --sync
            journalctl -q -u itraced -u itraced-keeper -o short-monotonic \\
              --cursor-file=/var/tmp/cursor""").stdout
