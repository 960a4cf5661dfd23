#!/usr/bin/python3
"""Adds up JUnit reports into one line. Exits with 1 if anything failed.

Each argument is REPORT:STATUS, where STATUS is how the runner that wrote REPORT exited.
With CI=true a skipped test has failed, unless its reason is in EXCUSES.
"""

import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

# What no package can give a machine, and what a sanitizer rules out.
EXCUSES = ("ITRACE_REAL_TRACES", "this machine has Intel PT", "lets everybody record",
           "fs.suid_dumpable", "generations", "ext4", "CAP_SYS_ADMIN", "FUSE",
           "the kernel does not list children", "fetch its history", "sanitizer",
           "no pressure information")


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "disabled":
        reason = " ".join(f"{part.get('message', '')} {part.text or ''}" for part in case)
        if os.environ.get("CI") != "true" or any(excuse in reason for excuse in EXCUSES):
            return "skipped"
        print(f"{case.get('name')} must not be skipped in CI: {reason.strip()}")
        return "failed"
    return "passed"


def count(report: Path, status: int) -> Counter[str]:
    counts: Counter[str] = Counter()
    if report.exists():
        counts.update(outcome(case) for case in ElementTree.parse(report).iter("testcase"))
    if not counts["failed"] and (status != 0 or not counts.total()):
        print(f"{report.stem}: the runner exited with {status} after {counts.total()} tests")
        counts["failed"] += 1
    return counts


def main(arguments: list[str]) -> int:
    total: Counter[str] = Counter()
    for argument in arguments:
        report, _, status = argument.rpartition(":")
        total += count(Path(report), int(status))
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
