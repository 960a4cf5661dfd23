"""An itraced in a folder of its own."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from bench import usage
from bench.tools import BIN, Failure, Word, run, wait_for, words

# The defaults, but off the machine's bus and independent of its free space.
BASE_CONFIG = """
[dbus]
enabled = false
[store]
keep_free = "256M"
"""


class Daemon:
    """Runs for the length of a `with` block. `config` overrides the defaults."""

    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, config: str = "", programs: Path = BIN) -> None:
        self.folder = folder
        self.programs = programs
        self.socket = folder / "run" / "itraced.sock"
        self.state = folder / "state"
        self.log_file = folder / "log"
        self.drop_in = folder / "conf.d" / "local.toml"
        self.drop_in.parent.mkdir(parents=True, exist_ok=True)
        self.drop_in.write_text(config)
        (folder / "itraced.toml").write_text(BASE_CONFIG)
        self.keeper_pid = 0

    def __enter__(self) -> "Daemon":
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if (status := self.stop()) != 0 and kind is None:
            raise Failure(f"the daemon ended with status {status}:\n{self.log()[-2000:]}")

    def start(self) -> None:
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                words(self.programs / "itraced", "--config", self.folder / "itraced.toml",
                      "--runtime-dir", self.socket.parent, "--state-dir", self.state),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.await_keeper()

    def await_keeper(self) -> None:
        """Waits until the daemon answers, and a live keeper holds its rings."""
        def ready() -> bool:
            if (status := self.process.poll()) is not None:
                raise Failure(f"the daemon ended with status {status}:\n{self.log()[-2000:]}")
            try:
                self.keeper_pid = self.json("status").get("keeper_pid", 0)
            except Failure:
                return False
            return self.keeper_pid != 0 and usage.is_running(self.keeper_pid)

        wait_for(ready, "the daemon and its keeper")

    def stop(self) -> int:
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
        # The keeper outlives a daemon that was killed.
        if usage.is_running(self.keeper_pid):
            command_line = Path(f"/proc/{self.keeper_pid}/cmdline").read_text(errors="replace")
            if str(self.socket.parent) in command_line:
                os.kill(self.keeper_pid, signal.SIGKILL)
        return self.process.wait()

    def reload(self, config: str) -> None:
        before = self.log().count("reload")
        self.drop_in.write_text(config)
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log().count("reload") > before, "the reload")

    def command(self, *arguments: Word) -> list[str]:
        return words(self.programs / "itracectl", "--socket", self.socket, *arguments)

    def ctl(self, *arguments: Word) -> str:
        return run(*self.command(*arguments))

    def json(self, *arguments: Word) -> Any:
        return json.loads(self.ctl("--json", *arguments))

    def counter(self, name: str) -> int:
        return int(self.json("status")["counters"].get(name, 0))

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")
