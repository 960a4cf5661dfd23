"""Builds small recordings by hand: Intel PT packets, perf.data files, snapshots and bundles."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

PSB = b"\x02\x82" * 8
PSBEND = b"\x02\x23"
OVERFLOW = b"\x02\xf3"
MODE_64 = b"\x99\x01"
MODE_32 = b"\x99\x02"
DISABLE = b"\x01"
PT_TYPE = 8
PT_ID, CLOCK_ID, DUMMY_ID = 1, 2, 3
# IP, TID, TIME, CPU and IDENTIFIER.
SAMPLE_TYPE = 1 | 2 | 4 | 1 << 7 | 1 << 16
CALLCHAIN = 1 << 5
USER_CONTEXT = 2**64 - 512

# Each label is one instruction, except those that begin a function.
ASSEMBLY = """
.macro function name
.globl \\name
.type \\name, @function
\\name:
.endm
function _start
again:      call outer
after_outer: jnz again
leaving:    syscall
left:       jmp again
.size _start, . - _start
function outer
            call inner
after_inner: ret
.size outer, . - outer
function inner
            jz no_syscall
asking:     syscall
no_syscall: ret
.size inner, . - inner
function dispatch
            call *%rax
after_call: syscall
spin:       jmp spin
.size dispatch, . - dispatch
function widen
            call inner
prefixed:   mov %rsp, %rax
widened:    syscall
.size widen, . - widen
"""


def tsc(time):
    return b"\x19" + time.to_bytes(7, "little")


def _ip(opcode, address):
    return bytes([opcode | 6 << 5]) + struct.pack("<Q", address)


def tip(address):
    return _ip(0x0d, address)


def fup(address):
    return _ip(0x1d, address)


def enable(address):
    return MODE_64 + _ip(0x11, address)


def psb(time=None, address=None):
    return (PSB + (tsc(time) if time is not None else b"")
            + (MODE_64 + fup(address) if address else b"") + PSBEND)


def taken(bits):
    """TNT packets for text such as "1101". A compressed return is a 1."""
    return bytes(int("1" + bits[at:at + 6] + "0", 2) for at in range(0, len(bits), 6))


class Program:
    """ASSEMBLY, linked at a fixed address. Its labels are attributes."""

    def __init__(self, folder):
        self.path = Path(folder) / "program"
        self.build_id = "ab" * 20
        subprocess.run(["cc", "-x", "assembler", "-", "-nostdlib", "-static", "-o", self.path,
                        f"-Wl,--build-id=0x{self.build_id}"],
                       input=ASSEMBLY, text=True, check=True)
        for line in subprocess.check_output(["nm", self.path], text=True).splitlines():
            address, _, name = line.split()
            setattr(self, name, int(address, 16))
        self.base = 0x400000

    def laps(self, count):
        """From `again`: outer and inner are called `count` times, then `leaving` runs."""
        return taken("1111" * (count - 1) + "1110") + DISABLE


def _padded(text):
    data = text.encode() if isinstance(text, str) else text
    return data + bytes(8 - len(data) % 8)


def record(kind, body, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def _attr(kind, config, sample_type=SAMPLE_TYPE, period=1):
    return struct.pack("<IIQQQQQ", kind, 128, config, period, sample_type, 0, 1 << 18).ljust(
        128, b"\0")


class PerfData:
    """A TSC tick is a nanosecond."""

    def __init__(self, mtc=True):
        self.attrs = [(_attr(PT_TYPE, 0x400 | mtc * 0x200), PT_ID),
                      (_attr(1, 0, SAMPLE_TYPE | CALLCHAIN, 1000), CLOCK_ID),
                      (_attr(1, 9), DUMMY_ID)]
        self.records = []
        self.has_info = False

    def sideband(self, kind, body, time=0, cpu=0, task=(0, 0), misc=0):
        self.records.append(record(kind, body + struct.pack("<iiQQQ", *task, time, cpu, DUMMY_ID),
                                   misc))

    def name(self, pid, tid, name, time=0, exec=False):
        self.sideband(3, struct.pack("<ii", pid, tid) + _padded(name), time, misc=exec << 13)

    def map(self, pid, program, time=0, path=None):
        body = struct.pack("<iiQQQI", pid, pid, program.base, 0x2000, 0, 20)
        body += bytes.fromhex(program.build_id) + struct.pack("<II", 5, 2)
        self.sideband(10, body + _padded(str(path or program.path)), time, misc=2 | 1 << 14)

    def switch(self, time, cpu, leaving, coming):
        self.sideband(15, struct.pack("<ii", *coming), time, cpu, leaving, misc=1 << 13)
        self.sideband(15, struct.pack("<ii", *leaving), time, cpu, coming)

    def sample(self, time, task, chain, cpu=0):
        body = struct.pack(f"<QQiiQQQQ{len(chain)}Q", CLOCK_ID, chain[0], *task, time, cpu,
                           len(chain) + 1, USER_CONTEXT, *chain)
        self.records.append(record(9, body, misc=2))

    def trace(self, cpu, packets, offset=0, snapshot=True, tid=-1):
        if not self.has_info:
            self.has_info = True
            words = [PT_TYPE, 0, 1, 0, 1, 0x400, 0x800, 3, snapshot, 1, 0x200, 0x3c000, 300, 2, 2,
                     36, 0, 0]
            self.records.insert(0, record(70, struct.pack("<Q18Q", 1, *words)))
        packets += bytes(-len(packets) % 8)
        self.records.append(record(71, struct.pack("<QQQIiiI", len(packets), offset, 1 << 40,
                                                   max(cpu, 0), tid, cpu, 0)) + packets)

    def piped(self):
        attrs = b"".join(record(64, attr + struct.pack("<Q", id)) for attr, id in self.attrs)
        return b"PERFILE2" + struct.pack("<Q", 16) + attrs + b"".join(self.records)

    def content(self):
        ids = b"".join(struct.pack("<Q", id) for _, id in self.attrs)
        attrs = b"".join(attr + struct.pack("<QQ", 104 + 8 * index, 8)
                         for index, (attr, _) in enumerate(self.attrs))
        data = b"".join(self.records)
        start = 104 + len(ids)
        header = struct.pack("<8s8Q32x", b"PERFILE2", 104, 144, start, len(attrs),
                             start + len(attrs), len(data), 0, 0)
        return header + ids + attrs + data

    def save(self, path):
        Path(path).write_bytes(self.content())
        return Path(path)


def two_threads(program):
    """Thread 11 is interrupted in `inner` on CPU 0 and goes on on CPU 1. Thread 21, of another
    process, runs between."""
    data = PerfData()
    for pid, name in (10, "first"), (20, "second"):
        data.name(pid, pid, name)
        data.name(pid, pid + 1, name)
        data.map(pid, program)
    data.switch(1000, 0, (0, 0), (10, 11))
    data.switch(3000, 0, (10, 11), (20, 21))
    data.switch(5000, 1, (0, 0), (10, 11))
    data.sample(1500, (10, 11), [program.inner, program.after_inner, program.after_outer])
    data.trace(0, psb(900) + tsc(1100) + enable(program.again) + taken("0") + tsc(2000) + DISABLE
               + tsc(3100) + enable(program.again) + program.laps(1))
    data.trace(1, psb(800) + tsc(5100) + enable(program.no_syscall) + tip(program.after_inner)
               + tip(program.after_outer) + taken("0") + DISABLE)
    return data


def snapshot(folder, data, program, **manifest):
    folder = Path(folder)
    code = f"buildid/.build-id/{program.build_id[:2]}/{program.build_id[2:]}/elf"
    (folder / code).parent.mkdir(parents=True)
    shutil.copy(program.path, folder / code)
    (folder / "manifest.json").write_text(json.dumps({
        "format_version": 1,
        "id": "20260131-142530-1a2b3c",
        "perf_data_bytes": data.save(folder / "perf.data").stat().st_size,
        "code": [{"kind": "elf", "path": str(program.path), "file": code,
                  "build_id": program.build_id}],
        **manifest}))
    return folder


def bundle_description(program, trace="trace"):
    return {"type": "intel-pt",
            "cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4},
            "processes": [{"pid": 10, "threads": [{"tid": 11, "iptTrace": trace}],
                           "modules": [{"systemPath": "program", "loadAddress": program.base}]}]}


def bundle(folder, program, packets):
    """One thread, 11, with a trace of its own."""
    folder = Path(folder)
    folder.mkdir()
    shutil.copy(program.path, folder / "program")
    (folder / "trace").write_bytes(packets)
    (folder / "trace.json").write_text(json.dumps(bundle_description(program)))
    return folder / "trace.json"
