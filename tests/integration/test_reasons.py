"""Why a program died, in the first two lines, and what is saved of it."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import awkward
from api_support import background
from awkward import functions, ready, report
from exports import lines
from harness import BIN, compile_program, run, wait_for
from subjects import build, finish, launch, samples, triggered, triggered_pids

CONFIG = '[trigger.crash]\nrate = "1000/min"\nscope = "process"\n'


@pytest.fixture(scope="module")
def compiled(daemon):
    return compile_program("deaths.cc", daemon.folder / "deaths", "-O2")


@pytest.fixture
def deaths(compiled, scratch):
    """A copy for each test, since one program's crashes are saved in full only so often."""
    return shutil.copy(compiled, scratch)


@pytest.fixture
def die(daemon, deaths):
    return lambda *how, **options: triggered(daemon, finish(deaths, *how, **options))


@pytest.fixture
def plugin(scratch):
    return build(scratch, "plugin.so", flags=["-shared", "-fPIC"])


def opening(snapshot):
    return run(BIN / "itracectl", "show", snapshot["path"]).stdout.splitlines()[:3]


@pytest.mark.parametrize("how, then", [
    ("raises", "raised the signal again"), ("raises-at-once", "raised the signal again"),
    ("aborts", "ended it with SIGABRT"), ("aborts-on-its-stack", "ended it with SIGABRT"),
    ("exits", "exited with status 70"), ("exits-on-its-stack", "exited with status 70"),
    ("faults", "crashed too"), ("of-a-thread-kills", "raised the signal again")])
def test_a_fault_counts_and_not_its_handler(die, how, then):
    crash = die(f"handler-{how}")
    first, second, third = opening(crash)
    assert "died of SIGSEGV in fault at deaths.cc" in first
    assert second.startswith("Null pointer") and then in third
    stack = report(crash)["stack"]
    assert functions(crash)[:2] == ["fault", "call"] and not stack.get("incomplete")
    assert [sample.stack[:2] for sample in samples(crash) if sample.event == "fault"] == [
        ["fault", "call"]]


@pytest.mark.parametrize("how", ["recovers-then-aborts", "recovers-on-its-stack-then-aborts"])
def test_a_fault_that_was_survived_is_not_blamed(die, how):
    first, second, _ = opening(die(how))
    assert "died of SIGABRT in below_a_buffer" in first and second == "It called abort."


def test_an_exit_after_a_fault_that_was_survived_is_no_crash(daemon, deaths):
    assert finish(deaths, "recovers-then-exits") not in triggered_pids(daemon)


def test_nor_is_it_blamed_where_the_stack_looks_as_if_its_handler_ran(daemon, deaths):
    pid = finish(deaths, "recovers-then-exits-by-a-jump")
    assert pid not in triggered_pids(daemon) or opening(triggered(daemon, pid))[:2] == [
        f"deaths (pid {pid}) exited with status 1", "It had recovered from an earlier SIGSEGV."]


@pytest.mark.parametrize("how", ["overflows", "overflows-with-a-handler", "overflows-in-a-thread"])
def test_an_overflow_has_its_stack(die, how):
    crash = die(how)
    assert opening(crash)[1].startswith("The stack overflowed")
    frames = report(crash)["stack"]["frames"]
    assert sum(frame["repeats"] for frame in frames if frame["function"] == "descend") > 100


@pytest.mark.parametrize("how, reason", [
    ("guard-page", r"It wrote to 0x\w+, in a guard page"),
    ("read-only", r"It wrote to 0x\w+, in read-only memory"),
    ("returns-nowhere", "It returned to 0x414141414141: its return address had been overwritten"),
    ("returns-beyond", "Its return address had been overwritten, with 0x4141414141414141"),
    ("seccomp", r"forbids the system call getpriority \(140\)"),
    ("asserts", "An assertion failed.*sink > 1"),
    ("frees-twice", r"The allocator found.*free\(\): double free"),
    ("throws", "not caught. std::out_of_range: order 7 is missing$"),
    ("throws-its-own", "not caught. .*Refusal: no such account$"),
    ("throws-a-number", "not caught. int$"),
    ("throws-again", "std::runtime_error: late$")])
def test_the_reason_is_in_the_second_line(die, how, reason):
    assert re.search(reason, opening(die(how))[1])


def test_a_file_that_is_too_short_is_named(die, scratch):
    (scratch / "orders.db").write_bytes(bytes(100))
    assert "byte 8192 of orders.db, but that file has only 100 bytes" in opening(
        die("short-file", scratch / "orders.db"))[1]


def test_a_library_that_was_unloaded_is_named(die, plugin):
    crash = die("unloaded", plugin)
    assert "in plugin.so, which had been unloaded" in opening(crash)[1]
    assert functions(crash)[:2] == ["fault", "call"]


def test_code_in_the_place_of_a_library_has_its_names_only_if_it_is_a_copy(die, plugin):
    assert functions(die("moved-code", plugin))[:2] == ["fault", "call"]
    frames = report(die("made-code", plugin))["stack"]["frames"]
    assert [(frame["function"], frame.get("inferred", False)) for frame in frames[:2]] == [
        ("[unknown]", False), ("call", True)]


def test_a_library_inside_another_file_has_its_names(die, scratch):
    (scratch / "inner.c").write_text("void inside(void) { *(volatile int*)0 = 1; }")
    library = compile_program(scratch / "inner.c", scratch / "inner.so", "-shared", "-fPIC")
    (offset,) = re.findall(r"(\w+) T inside", run("nm", library).stdout)
    (scratch / "app.zip").write_bytes(b"PK".ljust(8192) + library.read_bytes() + bytes(9000))
    frames = report(die("archived-code", scratch / "app.zip", offset))["stack"]["frames"]
    assert [frame["function"] for frame in frames[:2]] == ["inside", "call"]
    assert frames[0]["file"].endswith("inner.c")


def test_the_sender_of_a_signal_is_named(daemon, deaths, scratch):
    with ready(deaths, "sleepers") as process:
        sender = finish(shutil.copy("/bin/sh", scratch / "watchdog"), "-c",
                        f"kill -ABRT {process.pid}")
        process.wait()
    assert opening(triggered(daemon, process.pid))[1] == (
        f"The signal was sent by watchdog (pid {sender}, uid 0).")


def test_every_thread_has_its_stacks_though_it_slept_throughout(start_daemon, deaths):
    with ready(deaths, "sleepers") as process:
        time.sleep(0.2)
        late = start_daemon(awkward.CONFIG)
        process.communicate()
    others = report(triggered(late, process.pid), "--full")["other_threads"]
    own = [other for other in others if other["thread"]["pid"] == process.pid]
    assert len(own) == 40
    for other in own:
        frames = other["stack"]["frames"]
        assert other["state"] == "blocked"
        assert "sleep_for_ever" in [frame["function"] for frame in frames]
        assert any(frame.get("kernel") and "pause" in frame["function"] for frame in frames), frames


def test_memory_is_saved_only_where_a_core_would_have_it_and_never_the_environment(die):
    def saved(*arguments):
        crash = die("secrets", *arguments, env={"SECRET": "outer-words"})
        content = b"".join(path.read_bytes() for path in Path(crash["path"]).glob("*.*"))
        return {word for word in ("plain", "hidden", "outer")
                if f"{word}-words".encode() in content}

    assert saved() == {"plain"}
    assert saved("undumpable") == set()


def test_a_program_that_dies_at_once_has_its_command_line(die, deaths):
    trigger = die("asserts", "two words")["trigger"]
    assert trigger["command_line"] == [deaths, "asserts", "two words"]


def test_a_fault_in_progress_outlasts_the_daemon(start_daemon, deaths):
    daemon = start_daemon(awkward.CONFIG)
    daemon.kill()
    pid = finish(deaths, "handler-aborts-on-its-stack")
    assert functions(triggered(daemon.start(), pid))[:2] == ["fault", "call"]


@pytest.mark.parametrize("flags, after", [
    (["-Wl,--compress-debug-sections=zstd"], ":"), (["-gsplit-dwarf"], ":"),
    ([], "cp chain twin; dwz -m common -M $PWD/common chain twin"),
    ([], "objcopy --only-keep-debug --compress-debug-sections=zstd chain chain.debug; "
         "objcopy --strip-all --add-gnu-debuglink=chain.debug chain")],
    ids=["zstd", "split", "dwz", "separate zstd"])
def test_debug_information_as_distributions_ship_it(daemon, scratch, flags, after):
    program = compile_program("chain.c", scratch / "chain", "-O2", *flags)
    run("sh", "-ec", after, cwd=scratch)
    frames = report(triggered(daemon, finish(program, "tail")))["stack"]["frames"]
    assert [frame["function"] for frame in frames[:4]] == ["poke", "store", "route", "inner"]
    assert all(frame["file"].endswith("chain.c") for frame in frames[:4])
    assert frames[2]["tail_call"]


def test_samples_go_on_by_frame_pointers_beyond_their_copy(daemon, scratch):
    (scratch / "big.c").write_text("""void spin(void) { for (;;); }
        void big(void) { char buffer[65536]; buffer[0] = 1; spin(); }
        void outer(void) { big(); }
        int main(void) { outer(); }""")
    program = compile_program(scratch / "big.c", scratch / "big", "-O0", "-fno-omit-frame-pointer")
    with background(program) as process:
        time.sleep(0.5)
        snapshot = daemon.snapshot("--last", "200ms", f"pid={process.pid}")
    stacks = lines(snapshot["path"], "folded", f"pid={process.pid}")
    assert stacks and all("main;outer;big;spin" in stack for stack in stacks)
    assert all(sample.stack.count("spin") == 1 for sample in samples(snapshot, process.pid))


def test_a_constructor_that_crashes_has_a_whole_stack(daemon, scratch):
    (scratch / "early.c").write_text(
        "__attribute__((constructor)) void early(void) { *(volatile int*)0 = 1; }")
    library = compile_program(scratch / "early.c", scratch / "early.so", "-shared", "-fPIC")
    stack = report(triggered(daemon, finish("/bin/true", env={"LD_PRELOAD": library})))["stack"]
    assert stack["frames"][0]["function"] == "early" and not stack.get("incomplete")


def test_a_program_whose_container_ends_with_it_has_its_code(daemon, scratch):
    for folder in "lower", "upper", "work", "root":
        (scratch / folder).mkdir()
    program = compile_program("chain.c", scratch / "chain", "-static")
    (scratch / "lower/box").write_bytes(program.read_bytes() + os.urandom(8))
    (scratch / "lower/box").chmod(0o755)
    with daemon.frozen():
        pid = finish("unshare", "--mount", "sh", "-c", "mount -t overlay none root -o "
                     "lowerdir=lower,upperdir=upper,workdir=work && exec chroot root /box null",
                     cwd=scratch)
    assert functions(triggered(daemon, pid))[:3] == ["poke", "store", "inner"]


JIT = """import ctypes, mmap, os, sys, time
file = os.memfd_create("code")
os.write(file, bytes.fromhex("53 c6042500000000 01 5b c3").ljust(4096))
code = mmap.mmap(file, 4096, prot=7)
start = ctypes.addressof(ctypes.c_char.from_buffer(code))
open(f"/tmp/perf-{os.getpid()}.map", "w").write(f"{start:x} b made_function\\n")
time.sleep(2)
ctypes.CFUNCTYPE(None)(start)()"""


def test_a_jit_in_a_container_has_its_names_after_that_has_gone(daemon):
    finish("unshare", "-mpf", "sh", "-c", 'mount -t tmpfs none /tmp && exec "$0" -c "$1"',
           sys.executable, JIT)
    (crash,) = wait_for(lambda: [entry for entry in daemon.snapshots()
                                 if entry["trigger"].get("namespace_pid") == 1], "its snapshot")
    assert functions(crash)[0] == "made_function" and "ffi_call" in functions(crash)


FROM_MEMORY = """import os, sys
file = os.memfd_create("program")
os.write(file, open(sys.argv[1], "rb").read() + os.urandom(8))
os.execve(file, sys.argv[1:], {})"""


def test_a_program_in_a_memfd_that_dies_at_once_has_its_names(daemon):
    program = compile_program("subject.c", daemon.folder / "from_memory", "-DWORK=work", "-static")
    cpus = sorted(os.sched_getaffinity(0))
    for cpu in [None, cpus[0], cpus[-1]] * 10:  # The daemon holds 32 at once.
        crash = triggered(
            daemon, finish(sys.executable, "-c", FROM_MEMORY, program, "at-once", cpu=cpu))
        assert functions(crash)[:2] == ["fault", "main"], crash.get("missing_code")


def test_no_other_thread_of_the_daemon_can_displace_those_for_such_programs(daemon):
    lines = run("ps", "-L", "-o", "rtprio=,comm=", "-p", daemon.process.pid).stdout.splitlines()
    urgent = [(int(line.split()[0]), "itraced-exec" in line) for line in lines
              if line.split()[0] != "-"]
    assert min(priority for priority, is_one in urgent if is_one) > max(
        priority for priority, is_one in urgent if not is_one)


def test_each_cpu_has_its_thread_for_such_programs_again_after_a_stop(daemon):
    def cpus():
        tasks = Path(f"/proc/{daemon.process.pid}/task")
        fields = [stat.read_text().split() for stat in tasks.glob("*/stat")]
        return {int(each[38]) for each in fields if each[1:3] == ["(itraced-exec)", "S"]}

    for _ in range(20):
        with daemon.frozen():
            pass
        daemon.status()
        wait_for(lambda: cpus() == os.sched_getaffinity(0), "a thread on each CPU", 10)


def test_python_with_faulthandler(daemon):
    first, second, _ = opening(triggered(daemon, finish(
        sys.executable, "-X", "faulthandler", "-c",
        "import ctypes; ctypes.CDLL(None).strlen(ctypes.c_void_p(16))")))
    assert re.search("died of SIGSEGV in .*strlen", first) and "address 0x10" in second


def test_redis(daemon, scratch):
    (scratch / "redis-server").symlink_to(shutil.which("redis-check-rdb"))
    with launch(scratch / "redis-server", "--port", 0, "--unixsocket", "socket",
                "--enable-debug-command", "yes", cwd=scratch) as server:
        try:
            wait_for((scratch / "socket").exists, "Redis")
            run("redis-cli", "-s", scratch / "socket", "DEBUG", "SEGFAULT", check=False)
            assert server.wait(60) == -signal.SIGSEGV
        finally:
            server.kill()
    first, second, _ = opening(triggered(daemon, server.pid))
    assert "died of SIGSEGV in debugCommand" in first
    assert re.match(r"It wrote to 0x\w+, in read-only memory", second)


def test_a_jvm_that_faults_in_native_code_after_many_faults_of_its_own(daemon, scratch):
    (scratch / "native.c").write_text("void Java_Shop_price(void) { *(volatile int*)24 = 1; }")
    library = compile_program(scratch / "native.c", scratch / "native.so", "-shared", "-fPIC")
    (scratch / "Shop.java").write_text(f"""class Shop {{
        static native void price();
        static int length(String text) {{ return text.length(); }}
        public static void main(String[] words) {{
          System.load("{library}");
          for (int i = 0; i < 200000; i++) {{
            try {{ length(i % 1000 == 0 ? null : "a"); }} catch (NullPointerException e) {{}}
          }}
          price();
        }} }}""")
    first, second, _ = opening(triggered(daemon, finish("java", "Shop.java", cwd=scratch,
                                                        stdout=subprocess.DEVNULL)))
    assert "died of SIGSEGV in Java_Shop_price" in first and "address 0x18" in second
