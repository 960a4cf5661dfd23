#!/usr/bin/python3
"""Runs clang-tidy on the given files, skipping those that it has already found clean.

A clean result is remembered under a hash of everything of ours that it depends on: the source,
the project headers that it includes, the flags, the configuration and clang-tidy's version. The
checkout's path is no part of that, so every checkout of one user shares the results.

Run it from the top folder, through scripts/lint.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path.cwd()
CONFIG = ROOT / ".clang-tidy"
INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
HEADER_SUFFIXES = {".h", ".hpp"}
# A kernel module parses only inside a kernel's build tree.
EXCLUDED = ROOT / "tests/guest/model"
# GCC judges the compiler's own warnings; the two compilers disagree on details.
EXTRA_FLAGS = ["-w"]
KEEP_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Unit:
    """One run of clang-tidy."""

    source: Path
    flags: tuple[str, ...]


def find_clang_tidy() -> str:
    # From version 21 on the checks skip system headers, which more than halves their time.
    for name in [os.environ.get("CLANG_TIDY", ""), "clang-tidy-22", "clang-tidy"]:
        if path := shutil.which(name):
            return path
    sys.exit("tidy: no clang-tidy; scripts/install-deps lint installs it")


def built_units(build: Path) -> dict[Path, Unit]:
    """By source file. The files of a folder share one, which CMake writes, and includes them."""
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        source = Path(entry["file"]).resolve()
        unit = Unit(source, tuple(words[1:words.index("-o")]))
        if not source.is_relative_to(build):
            units[source] = unit
        elif source.parent.name == "Unity":
            for name in INCLUDE.findall(content(source)):
                units[Path(os.fsdecode(name)).resolve()] = unit
    return units


def standalone_unit(source: Path, build: Path) -> Unit:
    """For a file that CMake does not compile, such as a program that a test builds."""
    language = ["-xc", "-std=gnu17"] if source.suffix == ".c" else ["-xc++", "-std=gnu++20"]
    if source.name.endswith(".bpf.c"):
        language += ["--target=bpf", "-g", "-isystem", "/usr/include/x86_64-linux-gnu"]
    return Unit(source, (*language, f"-I{ROOT}", f"-I{ROOT}/client/libitrace", f"-I{build}",
                         "-isystem", f"{build}/proto"))


@functools.cache
def content(path: Path) -> bytes:
    return path.read_bytes()


@functools.cache
def inputs(unit: Unit, build: Path) -> frozenset[Path]:
    """The source and every header of ours that it might include, whatever the #ifs say."""
    named = [Path(flag.removeprefix("-I")) for flag in unit.flags]
    folders = [path for path in named if path.is_relative_to(ROOT) or path.is_relative_to(build)]
    found, pending = {unit.source}, [unit.source]
    while pending:
        file = pending.pop()
        for name in INCLUDE.findall(content(file)):
            candidates = (folder / os.fsdecode(name) for folder in [file.parent, *folders])
            header = next((path.resolve() for path in candidates if path.is_file()), None)
            if header and header not in found:
                found.add(header)
                pending.append(header)
    return frozenset(found)


def fingerprint(unit: Unit, build: Path, version: str) -> str:
    def portable(text: object) -> str:
        return str(text).replace(str(build), "<build>").replace(str(ROOT), "<root>")

    digest = hashlib.sha256(portable([version, str(unit.source), unit.flags, EXTRA_FLAGS]).encode())
    for file in sorted([*inputs(unit, build), CONFIG], key=portable):
        if file.parent.name != "Unity":  # That only lists the others, by their full paths.
            digest.update(portable(file).encode() + hashlib.sha256(content(file)).digest())
    return digest.hexdigest()


def choose_units(files: list[Path], build: Path) -> list[Unit]:
    """A header is checked through a source that includes it, and by itself if none does."""
    built = built_units(build)
    units = list(dict.fromkeys(built.get(file) or standalone_unit(file, build)
                               for file in files if file.suffix not in HEADER_SUFFIXES))
    for header in (file for file in files if file.suffix in HEADER_SUFFIXES):
        if not any(header in inputs(unit, build) for unit in units):
            users = [source for source, unit in built.items() if header in inputs(unit, build)]
            users.sort(key=lambda source: source.with_suffix("") != header.with_suffix(""))
            units.append(built[users[0]] if users else standalone_unit(header, build))
    return units


def forget_old_results(cache: Path) -> None:
    for marker in cache.iterdir():
        if marker.stat().st_mtime < time.time() - KEEP_SECONDS:
            marker.unlink(missing_ok=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--cache", type=Path, required=True, help="where to remember results")
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    build: Path = options.build.resolve()
    cache: Path = options.cache
    cache.mkdir(parents=True, exist_ok=True)

    tidy = find_clang_tidy()
    about = subprocess.run([tidy, "--version"], capture_output=True, text=True, check=True).stdout
    version = " ".join(re.findall(r"version \S+", about))

    def check(unit: Unit) -> str:
        marker = cache / fingerprint(unit, build, version)
        verdict = "unchanged"
        if not marker.exists():
            result = subprocess.run([tidy, "--quiet", f"--config-file={CONFIG}", unit.source, "--",
                                     *unit.flags, *EXTRA_FLAGS],
                                    cwd=build, capture_output=True, text=True, errors="replace")
            if result.returncode != 0:
                print(result.stdout or f"{unit.source}: {result.stderr}", end="", flush=True)
                return "failed"
            verdict = "clean"
        marker.touch()
        return verdict

    files = [file.resolve() for file in options.files]
    units = choose_units([file for file in files if not file.is_relative_to(EXCLUDED)], build)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(check, units))
    forget_old_results(cache)
    print(f"clang-tidy: {verdicts.count('clean')} clean, {verdicts.count('unchanged')} unchanged, "
          f"{verdicts.count('failed')} with problems", file=sys.stderr)
    return 1 if "failed" in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
