"""What leaves the machine: a fleet's object store, and the report in a browser."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path

from bench.daemon import Daemon
from bench.figures import Skipped, report
from bench.scaling import simulate
from bench.tools import BIN, MIB, Failure, compile_program, run, wait_for, words
from tests.integration.browser import open_browser
from tests.integration.object_store import MINIO, ObjectStore

HOSTS, SNAPSHOTS, BUGS, DAYS = 1000, 10_000, 25, 10


def simulate_fleet(store: ObjectStore, folder: Path) -> None:
    """Copies the one real summary to other times, hosts and bugs."""
    (key,) = store.keys("fleet/index/")
    (folder / "summary").write_bytes(store.curl(key))
    real = json.loads((folder / "summary").read_text())["snapshot"]
    signature = real["analysis"]["signature"].encode()
    facts = base64.urlsafe_b64decode(key.partition("~")[2].replace("/", "") + "==")
    objects = {}
    for number in range(1, SNAPSHOTS):
        moment = int(time.time()) - 60 - number * DAYS * 86400 // SNAPSHOTS
        name = f"node-{number % HOSTS:04}".encode()
        seconds = bytes(moment >> shift & 0x7f | (shift < 28) << 7 for shift in range(0, 35, 7))
        # In protobuf's encoding a later value of a field wins: those of `time` and of `host`.
        own = (facts.replace(signature, b"1-%012x" % (number % BUGS)) + b"\x22\x06\x08" + seconds
               + bytes([0x32, len(name) + 2, 0x0a, len(name)]) + name)
        text = base64.urlsafe_b64encode(own).decode().rstrip("=")
        stem = time.strftime("%Y%m%d-%H%M%S", time.gmtime(moment)).translate(
            str.maketrans("0123456789", "9876543210"))
        pieces = "/".join(text[at:at + 200] for at in range(0, len(text), 200))
        objects[f"fleet/index/{stem}-{number:06x}-{number % HOSTS:08x}~{pieces}"] = (
            folder / "summary")
    store.put_all(objects)


def fleet(folder: Path) -> None:
    """Reading 10,000 snapshots of 1,000 hosts in MinIO"""
    if not MINIO.exists():
        raise Skipped("scripts/install-deps test installs MinIO")
    with ObjectStore(folder) as store:
        program = compile_program("storm.c", folder)
        with Daemon(folder / "daemon", store.config("fleet", f'match = ["exe={program}"]')):
            subprocess.run([program, "crash"])
            wait_for(lambda: store.keys("fleet/index/"), "the upload")
        simulate_fleet(store, folder)
        for command, lines in ((["list"], SNAPSHOTS), (["list", "--group"], BUGS + 1),
                               (["list", "--since", "1h ago"], 41), (["show", "latest"], 2)):
            times = []
            for _ in range(3):
                store.requests.clear()
                began = time.monotonic()
                text = subprocess.run(
                    words(BIN / "itracectl", "--store", "s3://crashes/fleet", *command),
                    env=store.environment, check=True, capture_output=True).stdout
                times.append(1000 * (time.monotonic() - began))
                if len(text.splitlines()) < lines:
                    raise Failure(f"{command} gave too little: {text[:2000]!r}")
            report(" ".join(command), times, "ms")
            report("  requests", len(store.requests), "")


def html(folder: Path) -> None:
    """Opening the HTML report of 64 CPUs in Chromium"""
    simulated, _ = simulate(folder / "simulated", 64, 4096, 8192)
    ring = 1 << (max(64 // (os.cpu_count() or 1), 1).bit_length() - 1)
    config = f'memory_limit = "50%"\nscheduler.buffer_per_cpu = "{ring}M"'
    with Daemon(folder / "busy", config) as daemon:
        run("perf", "bench", "sched", "messaging", "-g", 20, "-l", 2000)
        run("perf", "bench", "sched", "pipe", "-l", 400_000)
        busy = daemon.json("snapshot")["path"]
    with open_browser() as browser:
        for label, source in (("simulated CPUs", simulated), ("as many real switches", busy)):
            began = time.monotonic()
            run(BIN / "itracectl", "export", source, "--format", "html", "-o", folder / "page.html")
            report(f"{label}: export", time.monotonic() - began, "s")
            report("  size", (folder / "page.html").stat().st_size / MIB, "MiB")
            times = []
            for _ in range(5):
                browser.get(f"file://{folder}/page.html")
                browser.execute_async_script(
                    "requestAnimationFrame(() => setTimeout(arguments[0]))")
                times.append(browser.execute_script("return performance.now()"))
            report("  until all is drawn", times, "ms", at_most=2000)
