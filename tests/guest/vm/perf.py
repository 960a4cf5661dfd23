"""Reads recordings with the host's stock perf, which is far quicker than the guest's."""

import re
import struct
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_PLACE = r"([0-9a-f]+) (.+?)"
_BRANCH = re.compile(rf"\s*(-?\d+)/(-?\d+)\s+\[(\d+)\]\s+([\d.]+):\s+([a-z][a-z ]*?)\s{{2,}}"
                     rf"{_PLACE} =>\s+{_PLACE}")


@dataclass(frozen=True)
class Branch:
    pid: int
    tid: int
    cpu: int
    time: float
    kind: str  # perf's flags: "call", "return", "jcc", "tr strt", "tr end async", ...
    address: int
    symbol: str
    target: int
    target_symbol: str


def add_clock_ratio(data: Path, ratio: str) -> None:
    """Completes a recording by the guest's perf with the PMU's `tsc_art_ratio`.

    perf takes that ratio from a CPUID leaf that QEMU lacks, and ignores MTC packets without it.
    """
    auxtrace_info, ratio_offset = 70, 16 + 12 * 8
    content = bytearray(data.read_bytes())
    (at,) = struct.unpack_from("<Q", content, 40)
    while (header := struct.unpack_from("<IHH", content, at))[0] != auxtrace_info:
        at += header[2]
    struct.pack_into("<QQ", content, at + ratio_offset, *map(int, ratio.split(":")))
    data.write_bytes(content)


class Recording:
    """A perf.data file and the build-id cache that holds its code."""

    def __init__(self, data: Path, build_ids: Path) -> None:
        self.data = data
        self.build_ids = build_ids

    def script(self, *arguments: str) -> str:
        result = subprocess.run(
            ["perf", "--buildid-dir", self.build_ids, "script", "-i", self.data, "--no-inline",
             *arguments],
            capture_output=True, text=True, errors="replace", timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    @cached_property
    def _trace_lines(self) -> list[str]:
        return self.script("--itrace=be", "--ns", "--hide-call-graph", "-F",
                           "pid,tid,cpu,time,flags,ip,sym,addr").splitlines()

    @cached_property
    def errors(self) -> list[str]:
        """What perf's PT decoder complained of."""
        return [line.strip() for line in self._trace_lines if "trace error" in line]

    @cached_property
    def branches(self) -> list[Branch]:
        """Every taken branch, and each start and end of tracing, in perf's order."""
        found = []
        for line in self._trace_lines:
            if match := _BRANCH.fullmatch(line):
                pid, tid, cpu, time, kind, address, symbol, target, target_symbol = match.groups()
                found.append(Branch(int(pid), int(tid), int(cpu), float(time),
                                    " ".join(kind.split()), int(address, 16), symbol,
                                    int(target, 16), target_symbol))
        return found

    def of(self, pid: int) -> list[Branch]:
        return [branch for branch in self.branches if branch.pid == pid]

    def calls(self, pid: int) -> Counter[str]:
        """How often a process called each function."""
        return Counter(branch.target_symbol for branch in self.of(pid) if branch.kind == "call")

    def last_branch(self, tid: int) -> Branch:
        return [branch for branch in self.branches if branch.tid == tid][-1]

    def threads_in(self, symbol: str) -> set[int]:
        return {branch.tid for branch in self.branches if branch.symbol == symbol}

    def stacks(self, pid: int) -> list[list[str]]:
        """The unwound stack of each of a process's samples, innermost function first."""
        text = self.script("--no-itrace", f"--pid={pid}", "-F", "ip,sym")
        return [[line.split(maxsplit=1)[-1] for line in sample.splitlines() if line.strip()]
                for sample in text.split("\n\n") if sample.strip()]

    def packets(self) -> list[str]:
        """The PT packets as perf prints them, one buffer after another."""
        dump = self.script("-D")
        return re.findall(r"^\.  [0-9a-f]{8}:  (?:[0-9a-f]{2} )+ *([A-Z].*)$", dump, re.MULTILINE)
