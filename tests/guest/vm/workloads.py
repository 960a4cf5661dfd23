"""Compiles the programs in workloads/, which the guest has in /opt/workloads."""

from dataclasses import dataclass
from pathlib import Path

from . import image

SOURCES = image.GUEST_DIR / "workloads"

# No frame pointers, as in a distribution's programs; no sibling calls, so that counts are exact.
FLAGS = """-O1 -g -fomit-frame-pointer -fno-optimize-sibling-calls -Wall -Wextra -Wconversion
    -Werror -Wl,--build-id"""

SCRIPT = f"""set -e; cd "$0"; cp "$1"/* .; flags='{FLAGS}'
gcc $flags -fPIC -mno-red-zone -c stepped.c
gcc $flags -shared stepped.o -o libstepped.so
gcc $flags -shared -fPIC plugin.c -o libplugin.so
for name in fib threads crasher; do gcc $flags -pthread $name.c stepped.o -o $name; done
for level in 0 2; do
  gcc $flags -O$level $([ $level = 2 ] || echo -fno-omit-frame-pointer) -pthread sessions.c \\
    stepped.o -Wl,-z,now -o sessions-O$level
done
for name in marker deafen hog; do gcc $flags -pthread -mno-red-zone $name.c -o $name; done
g++ $flags -std=c++20 -pthread -Wl,-rpath,'$ORIGIN' gauntlet.cpp stepped.o -o gauntlet
rm stepped.o
"""


def build() -> Path:
    """Returns a cached folder with the programs and their sources."""
    return image.layer("workloads", [SCRIPT, SOURCES],
                       lambda folder: image.run_tool("sh", "-c", SCRIPT, folder, SOURCES))


def first_number(output: str) -> int:
    """Each program prints its pid first."""
    return int(output.split()[0])


def fib_calls(n: int) -> int:
    """How many times `fib N` calls its function."""
    return 1 if n < 2 else 1 + fib_calls(n - 1) + fib_calls(n - 2)


def thread_owners(output: str) -> dict[str, int]:
    """From what `threads` printed: the one thread that ran each work function."""
    return {name: int(tid) for name, tid in map(str.split, output.splitlines())}


@dataclass(frozen=True)
class Crash:
    """What `crasher` prints before it faults."""

    pid: int
    tid: int
    address: int

    @staticmethod
    def parse(output: str) -> "Crash":
        pid, tid, address = output.split()
        return Crash(int(pid), int(tid), int(address, 16))
