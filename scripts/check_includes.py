#!/usr/bin/python3
"""Holds the product's includes to what each folder's CMakeLists.txt declares.

usage: check_includes.py DECLARATIONS FILE...

DECLARATIONS, which CMake writes, has a line for each folder: its name, and those that it may
include. They must form no cycle.
"""

import graphlib
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PRODUCT = ("lib/", "daemon/", "client/")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def undeclared(file: str, uses: dict[str, list[str]]) -> Iterator[str]:
    folder = posixpath.dirname(file)
    if folder not in uses:
        yield f"{file}: {folder} has no CMakeLists.txt that declares it"
        return
    for number, line in enumerate(Path(file).read_text().splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        beside = posixpath.join(folder, include[1])
        header = posixpath.normpath(beside if Path(beside).exists() else include[1])
        other = posixpath.dirname(header)
        ours = header.startswith(PRODUCT) or Path(header).exists()
        if ours and other != folder and other not in uses[folder]:
            yield f"{file}:{number}: {folder}/CMakeLists.txt does not declare {other}"


def main(declarations: str, *files: str) -> int:
    lines = [line.split() for line in Path(declarations).read_text().splitlines()]
    uses = {words[0]: words[1:] for words in lines}
    problems = [problem for file in files if file.startswith(PRODUCT)
                for problem in undeclared(file, uses)]
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as cycle:
        problems.append("these folders use each other: " + " < ".join(cycle.args[1]))
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
