"""Writes a first corpus for each fuzz target, and the code that it ran, into a folder."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "integration"))
import forge  # noqa: E402

SEPARATOR = b"\n----\n"


def compress(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def main(folder):
    def seed(target, name, content):
        (folder / target).mkdir(exist_ok=True)
        (folder / target / name).write_bytes(content)

    program = forge.Program(folder)
    data = forge.two_threads(program)
    shutil.rmtree(folder / "snapshot", ignore_errors=True)
    snapshot = forge.snapshot(folder / "snapshot", data, program, selection={"scope": "process"},
                              processes=[{"pid": 10, "comm": "first", "uid": 1}],
                              coverage=[{"source": "pt", "cpu": 0, "end_ns": 9000}],
                              losses=[{"source": "pt", "reason": "paused"}])
    shutil.copytree(snapshot / "buildid", folder / "buildid", dirs_exist_ok=True)
    tar = subprocess.check_output(["tar", "-C", snapshot, "-c", "-b1", "."])
    seed("archive", "tar", tar)
    seed("archive", "compressed", compress(tar))

    packets = (forge.psb(100, program.again) + program.laps(3) + forge.enable(program.dispatch)
               + forge.tip(0x1234) + forge.OVERFLOW + forge.fup(program.inner) + forge.taken("0")
               + forge.DISABLE + forge.psb(200) + forge.enable(program.outer) + forge.taken("11"))
    data.trace(2, packets)
    seed("perf_data", "file", data.content())
    seed("perf_data", "piped", data.piped())
    data.records = [forge.record(81, compress(b"".join(data.records)))]
    seed("perf_data", "compressed", data.content())

    description = forge.bundle_description(program)
    switches = forge.record(15, struct.pack("<iiiiQ", 0, 0, 10, 11, 50))
    files = [packets, switches, program.path.read_bytes()]
    seed("bundle", "thread", SEPARATOR.join([json.dumps(description).encode(), *files]))
    del description["processes"][0]["threads"][0]["iptTrace"]
    description["cpus"] = [{"id": 0, "iptTrace": "trace", "contextSwitchTrace": "switches"}]
    description["tscPerfZeroConversion"] = {"timeMult": 1, "timeShift": 0, "timeZero": "0x0"}
    description["kernel"] = {"file": "program"}
    seed("bundle", "cpu", SEPARATOR.join([json.dumps(description).encode(), *files]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
