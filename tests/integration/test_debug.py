"""`itracectl debug` and `export --format core` without Intel PT, judged by the debuggers."""

import os
import re
import shutil
import stat
import time

import pytest

from awkward import ready
from exports import export
from harness import BIN, compile_program, run
from runtimes import CONFIG, crash  # noqa: F401

UNREADABLE = "Cannot access memory"


def gdb_words(*commands):
    return ["-batch", "-nx", *(word for command in commands for word in ("-ex", command))]


def debug(source, *commands, match=(), **options):
    result = run(BIN / "itracectl", "debug", source, *match, "--", *gdb_words(*commands),
                 check=False, **options)
    print(result.stdout, result.stderr)
    return result


def crashed(daemon, scratch, *flags, arguments=()):
    program = compile_program("orders.c", scratch / "orders", *flags)
    return crash(daemon, program, *arguments)[0]


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O0", "-static"], ["-O0", "-m32"]],
                         ids=" ".join)
def test_gdb_reads_a_crash_whose_program_is_gone(daemon, scratch, flags):
    crashed(daemon, scratch, *flags)
    (scratch / "orders").unlink()
    result = debug("latest", "print o->id", "print o->item", "thread apply all bt full",
                   env={**os.environ, "ITRACE_SOCKET": str(daemon.socket)})
    assert result.returncode == 0
    assert "$1 = 4711" in result.stdout and '$2 = "teapot' in result.stdout
    assert re.search(r"#0 .*ship \(o=.*orders.c:\d+\n(.*\n)*#1 .* in main ", result.stdout)
    # A 32-bit thread waits in a vdso that is not saved whole.
    assert "-m32" in flags or len(re.findall(r" in idle \(.*\n +desk = [67]\n", result.stdout)) == 2
    assert '"packer"' in result.stdout and r'<a&"b\x1b>' in result.stdout
    assert "warning" not in result.stderr


def test_what_was_not_saved_is_never_shown(daemon, scratch):
    result = debug(crashed(daemon, scratch, "-O0")["path"], "print totals.shipped", "print $xmm0",
                   "print $fs_base", "print o->id = 1", "print o->id", "reverse-stepi", "continue")
    assert result.stderr.count(UNREADABLE) == 2
    assert re.search(r"\$1 = .*<unavailable>.*\n\$2 = <unavailable>\n\$3 = 4711\n", result.stdout)
    assert "no Intel PT trace" in result.stderr and "cannot run on" in result.stderr


def test_a_withheld_crash_has_its_place_alone(daemon, scratch):
    result = debug(crashed(daemon, scratch, "-O0", arguments=["private"])["path"],
                   "info symbol $pc", "print $rdi", "print totals.shipped")
    assert "withheld" in result.stderr and UNREADABLE in result.stderr
    assert "ship + " in result.stdout and "$1 = <unavailable>" in result.stdout


def test_anybody_debugs_a_file_and_root_does_not_as_root(daemon, scratch):
    daemon.ctl("get", crashed(daemon, scratch, "-O0")["id"], "-o", file := scratch / "a.itrace")
    (temporary := scratch / "tmp").mkdir()
    for path, mode in (scratch, 0o755), (file, 0o644), (temporary, 0o1777):
        path.chmod(mode)
    client = shutil.copy(BIN / "itracectl", scratch)
    words = [client, "debug", file, "--", *gdb_words("print o->id", "shell id -u", "quit 7")]
    variables = {"PATH": "/usr/bin:/bin", "TMPDIR": str(temporary)}
    own = run(*words, user=4242, group=4242, env=variables, check=False)
    assert "= 4711\n" in own.stdout and "4242\n" in own.stdout and own.returncode == 7
    as_root = run(*words, env=variables, check=False).stdout
    assert "= 4711\n" in as_root and int(re.search(r"(?m)^\d+$", as_root)[0]) > 65535
    assert list(temporary.iterdir()) == []
    without = run(*words, env={"PATH": str(temporary)}, check=False)
    assert without.returncode == 1 and "install gdb" in without.stderr


def test_a_debug_file_beside_the_program_is_found(daemon, scratch):
    program = compile_program("orders.c", scratch / "orders", "-O0")
    run("objcopy", "--only-keep-debug", program, scratch / "orders.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={scratch}/orders.debug", program)
    assert "$1 = 4711" in debug(crash(daemon, program)[0]["path"], "print o->id").stdout


def test_a_running_process_is_chosen_by_a_match(daemon, scratch):
    with ready(compile_program("stalls.cc", scratch / "stalls"), "tcp") as process:
        time.sleep(0.3)
        snapshot = daemon.snapshot()
    assert "main" in debug(snapshot["path"], "thread apply all bt", match=[process.pid]).stdout
    for match, complaint in ([], "processes match"), (["comm=absent"], "no recorded program"):
        refused = debug(snapshot["path"], "bt", match=match)
        assert refused.returncode == 1 and complaint in refused.stderr


def test_a_core_opens_in_gdb_lldb_and_eu_stack(daemon, scratch):
    export(crashed(daemon, scratch, "-O0")["path"], "core", "-o", core := scratch / "core")
    assert stat.S_IMODE(core.stat().st_mode) == 0o600
    program = scratch / "orders"
    result = run("gdb", program, core, *gdb_words("print totals.shipped", "print o->id",
                                                  "thread apply all bt"))
    assert UNREADABLE in result.stderr and "$1 = 4711" in result.stdout
    assert "signal SIGSEGV" in result.stdout
    lldb = run("lldb", "--batch", "--no-lldbinit", "--core", core, program, "-o", "bt all",
               "-o", "frame variable o->id").stdout
    assert "o->id = 4711" in lldb and "SIGSEGV" in lldb
    for text in result.stdout, lldb, run("eu-stack", "--core", core, "-e", program).stdout:
        print(text)
        assert re.search(r"ship\b.*\n(.*\n)*?.*#1\b.*main\b", text)
        assert len(re.findall(r"nanosleep.*\n(?:.*#.*\n){1,4}?.*idle\b", text)) == 2
