#!/usr/bin/python3
"""Adds up JUnit reports into one line. Exits with 1 if anything failed.

Each argument is REPORT:STATUS, where STATUS is how the runner that wrote REPORT exited.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "disabled":
        return "skipped"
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
