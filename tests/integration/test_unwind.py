"""Stacks and symbols from stock perf's recordings, judged by what perf makes of them."""

import collections
import functools
import http.server
import json
import os
import re
import shutil
import threading
from pathlib import Path

import pytest

from harness import BIN, compile_program, run

ITRACECTL = BIN / "itracectl"


def record(folder, program, *arguments, graph="dwarf"):
    if not shutil.which("perf") or os.geteuid() != 0:
        pytest.skip("needs stock perf, and root to sample the kernel")
    data = folder / "perf.data"
    run("perf", "record", "-N", "-e", "cpu-clock", "-F", "2000", "-m", "4096", "--call-graph",
        graph, "-o", data, program, *arguments)
    return data


def comparable(name):
    """Takes out what the two tools spell differently on purpose."""
    if name.startswith("[") or re.search(r"\+0x[0-9a-f]+$", name):
        return "?"  # We name a stripped function by its file and address.
    if name == "__restore_rt":
        return "?"  # perf looks for the signal trampoline one byte before it.
    if name == "__syscall_cancel_arch_end":
        return "__syscall_cancel_arch"  # perf takes a label inside it for a function.
    return re.sub(r"@@?[A-Z].*|\.cold$", "", name)


def our_stacks(data):
    stacks = collections.Counter()
    for line in run(ITRACECTL, "export", data, "--format", "folded").stdout.splitlines():
        stack, _, count = line.rpartition(" ")
        stacks[tuple(map(comparable, stack.split(";")[1:]))] += int(count)
    return stacks


def perf_stacks(data):
    text = run("perf", "script", "-i", data, "--no-inline", "--max-stack", "1024",
               "--no-demangle", "-F", "ip,sym", timeout=300).stdout
    # Whether perf prints parameters depends on the library that it was built with.
    text = run("c++filt", "--no-params", "--no-verbose", input=text).stdout
    return collections.Counter(
        tuple(comparable(line.split(None, 1)[1]) for line in reversed(block.strip().splitlines()))
        for block in text.split("\n\n") if block.strip())


def as_perf_knows(ours, theirs):
    """Even in a stripped file we know some functions, by their resolvers or entry points."""
    named = {name for stack in theirs for name in stack}
    stacks = collections.Counter()
    for stack, count in ours.items():
        beyond = stack[-1] not in named and re.fullmatch(r"(mem|str)[a-z]+|__vdso_\w+", stack[-1])
        stacks[stack[:-1] + ("?",) if beyond else stack] += count
    return stacks


def aliases(data):
    """For each name of a function that has several, the same one of them, by nm."""
    listings = [Path("/proc/kallsyms").read_text()]
    files = run("perf", "buildid-list", "-i", data).stdout
    for build_id, path in re.findall(r"(\w+) +(/.*)", files):
        debug = Path(f"/usr/lib/debug/.build-id/{build_id[:2]}/{build_id[2:]}.debug")
        listings.append(run("nm", debug if debug.exists() else path).stdout
                        or run("nm", "-D", path).stdout)
    chosen = {}
    for listing in listings:
        first = {}
        for address, name in re.findall(r"^(\w+) [TtWw] ([^@\s]+)", listing, re.MULTILINE):
            chosen[name] = first.setdefault(address, chosen.get(name, name))
    return chosen


def renamed(stacks, names):
    result = collections.Counter()
    for stack, count in stacks.items():
        result[tuple(names.get(name, name) for name in stack)] += count
    return result


@pytest.mark.parametrize("flags", ["-O2", "-O2 -static-pie", "-O0 -no-pie"])
def test_dwarf_stacks_match_perf(scratch, flags):
    data = record(scratch, compile_program("stacks.cc", scratch / "stacks", *flags.split()), "120")
    ours = our_stacks(data)
    theirs = perf_stacks(data)
    assert ours.total() == theirs.total()
    whole = collections.Counter({stack: count for stack, count in theirs.items()
                                 if "main" in stack or "start_thread" in stack
                                 or "work::all" in stack and stack[0] == "?"})
    names = aliases(data)
    whole = renamed(whole, names)
    same = whole & renamed(as_perf_knows(ours, theirs), names)
    print(f"perf unwound {whole.total()} of {theirs.total()}; {same.total()} match")
    assert whole.total() > 300
    assert same.total() >= 0.99 * whole.total(), (whole - same).most_common(5)

    def reaches(*names):
        return any(all(name in stack for name in names) for stack in ours)

    assert reaches("main", "work::interrupted", "work::handler", "work::spin")
    assert reaches("main", "work::realigned", "work::spin")
    assert reaches("main", "work::in_kernel", "vfs_read")
    assert reaches("main", "work::read_clock", "__vdso_clock_gettime")
    assert any(stack[-2] == "work::measure" and re.fullmatch(r"strlen|__strlen_\w+", stack[-1])
               for stack in ours if len(stack) > 1)


def test_a_static_program_without_an_unwind_index_unwinds(scratch):
    program = compile_program("stacks.cc", scratch / "stacks", "-O2", "-static")
    stacks = our_stacks(record(scratch, program, "20"))
    spinning = [stack for stack in stacks if "work::spin" in stack]
    assert spinning and all("work::all" in stack for stack in spinning)


def test_a_program_with_only_debug_frames_unwinds(scratch):
    source = scratch / "plain.c"
    source.write_text("void spin(void) { for (volatile int i = 0; i < 90000000; i++); }\n"
                      "int main(void) { spin(); }\n")
    program = compile_program(source, scratch / "plain", "-O0", "-fno-asynchronous-unwind-tables")
    assert our_stacks(record(scratch, program)).most_common(1)[0][0][-2:] == ("main", "spin")


def test_frame_pointer_chains_keep_the_programs_frames(scratch):
    program = compile_program("stacks.cc", scratch / "stacks", "-O0", "-fno-omit-frame-pointer")
    data = record(scratch, program, "30", graph="fp")

    def in_spin(stacks):
        kept = collections.Counter()
        for stack, count in stacks.items():
            if stack[-2:] == ("work::recurse", "work::spin") and "work::all" in stack:
                kept[stack[stack.index("work::all"):]] += count
        return kept

    assert in_spin(our_stacks(data)) == in_spin(perf_stacks(data)) != {}


@pytest.fixture
def stripped(scratch):
    """A recording of a stripped program, and its debug file in a folder that nobody searches."""
    def build(*flags):
        program = compile_program("failures.cc", scratch / "failures", *flags)
        debug = scratch / "hidden" / "failures.debug"
        debug.parent.mkdir()
        run("objcopy", "--only-keep-debug", program, debug)
        run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program)
        return record(scratch, program), debug
    return build


def hot_frames(data, servers=""):
    environment = {**os.environ, "DEBUGINFOD_URLS": servers,
                   "DEBUGINFOD_CACHE_PATH": str(data.parent / "cache"), "no_proxy": "127.0.0.1"}
    report = json.loads(run(ITRACECTL, "--json", "show", data, env=environment).stdout)
    return {(frame["function"], os.path.basename(frame["file"]), frame["inlined"])
            for hot in report["hottest"] for frame in hot["stack"]["frames"]}


DEBUG_FRAMES = {("burn", "burn.h", True), ("shop::load_catalog", "failures.cc", False)}


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_debug_file_is_found_by_its_link_and_only_if_it_belongs(scratch, stripped, build_id):
    data, debug = stripped(f"-Wl,--build-id={build_id}")
    assert any(re.fullmatch(r"failures\+0x[0-9a-f]+", frame[0]) for frame in hot_frames(data))
    compile_program("failures.cc", scratch / debug.name, "-O2")
    assert not hot_frames(data) & DEBUG_FRAMES
    debug.replace(scratch / debug.name)
    assert hot_frames(data) >= DEBUG_FRAMES


def test_debuginfod_is_asked_when_the_user_names_a_server(scratch, stripped):
    data, debug = stripped("-Wl,--build-id=0x" + "ab" * 20)
    served = scratch / "server" / "buildid" / ("ab" * 20) / "debuginfo"
    served.parent.mkdir(parents=True)
    debug.replace(served)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=scratch / "server")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert not hot_frames(data) & DEBUG_FRAMES
            assert hot_frames(data, f"http://127.0.0.1:{server.server_port}") >= DEBUG_FRAMES
        finally:
            server.shutdown()
