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


def go_table(mark):
    """One function, with another inlined."""
    names, units, files = b"main.f\0main.g\0\0\0", bytes(4), b"a.go\0\0\0\0"
    values = b"\0\x12\x10\x02\x20\0\x02\x30\0\0\0\0"
    first_line = [1] if mark == 0xfffffff1 else []
    fields = [0, 0, 0, 0, 1, 6, 1, 3, 0, *first_line, 4 << 24, 0, 0, 6, 0, 0, 0, 16]
    functions = struct.pack(f"<4I{len(fields)}I", 0, 16, 0x30, 0, *fields)
    parts = [names, units, files, values, functions]
    offsets = [72 + sum(map(len, parts[:index])) for index in range(5)]
    return struct.pack("<I4B8Q", mark, 0, 0, 1, 8, 1, 1, 0x1000, *offsets) + b"".join(parts)


def jit_dump():
    def record(kind, body):
        return struct.pack("<IIQ", kind, 16 + len(body), 100 + kind) + body

    return (struct.pack("<6I2Q", 0x4a695444, 1, 40, 62, 0, 7, 1, 0)
            + record(2, struct.pack("<QQQii", 0x1000, 1, 0x1000, 12, 0) + b"a.js\0")
            + record(0, struct.pack("<II4Q", 7, 7, 0x1000, 0x1000, 4, 1) + b"JS:*f /a.js:1:2\0code")
            + record(1, struct.pack("<II5Q", 7, 7, 0x2000, 0x1000, 0x2000, 4, 1)))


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
    seed("packets", "troubles", packets)
    seed("packets", "timed", forge.psb(1000, program.again) + b"\x02\x73\xf8" + bytes(4)
         + b"\x02\x03\x20\0" + (forge.taken("1111") + b"\x59\x02\x1b") * 9 + program.laps(9))
    for name, commands in {
            "opening": ["qSupported:swbreak+", "QStartNoAckMode", "?", "qC", "Hgpa.b", "Tpa.b", "g",
                        *(f"qXfer:{what}:read::0,fff" for what in
                          ("features", "auxv", "threads", "libraries-svr4")), "m401000,20"],
            "moving": ["Hgpa.b", "Hc0", "bs", "bs", "g", f"Z0,{program.outer:x},1", "bc", "c", "s",
                       "Z2,7000,8", "bc", "m7000,8", "z2,7000,8", "vKill;a"]}.items():
        seed("gdb_protocol", name, "".join(f"+${each}#00" for each in commands).encode())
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

    for mark in 0xfffffffa, 0xfffffff0, 0xfffffff1:
        seed("go_table", f"{mark:x}", go_table(mark))
    seed("jit_log", "dump", jit_dump())
    seed("jit_log", "map", b"1000 20 long shop.Cart.total(int)\n1010 20 JS:~ /a b.js:1:2\n"
                           b"0x3000 8 int32 [p] List`1[int32 [p] X]::Add(!0)[Tier1]\n")
    for function in main, go_table:
        seed("python_lines", function.__name__,
             struct.pack("<ii", 10, 60) + function.__code__.co_linetable)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
