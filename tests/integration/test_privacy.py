"""What must stay off the disk does, and what is saved is read with no more rights than it needs."""

import os
import re
import stat
import subprocess
from pathlib import Path

import pytest

import awkward
import forge
from awkward import CONFIG, functions, ready, report
from harness import BIN, compile_program, run, wait_for
from subjects import finish, samples, triggered

SECRET = b"secret-on-the-stack"
# With 2, the kernel dumps those that changed their user for root. The guest's tests cover that.
NEVER_SUID = Path("/proc/sys/fs/suid_dumpable").read_text().strip() == "0"
# The search for leaks needs ptrace itself.
STRACE = ["strace", "-E", "LSAN_OPTIONS=detect_leaks=0"]


def stored(snapshot):
    return b"".join(Path(snapshot["path"], name).read_bytes()
                    for name in ("perf.data", "manifest.json"))


def test_an_ordinary_stack_is_saved_without_the_environment_above_it(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    pid = finish(awkward.build(scratch), "plain", "crash", env={"TOKEN": "in-the-environment"})
    crash = triggered(daemon, pid)
    assert SECRET in stored(crash) and b"in-the-environment" not in stored(crash)
    assert functions(crash)[-1] == "_start"


@pytest.mark.parametrize("how", ["undumpable", "changed-user", "setuid"])
def test_what_the_kernel_would_not_dump_keeps_only_addresses(start_daemon, scratch, how):
    if how != "undumpable" and not NEVER_SUID:
        pytest.skip("fs.suid_dumpable is not 0")
    daemon = start_daemon(CONFIG)
    program = awkward.build(scratch)
    if how == "setuid":
        os.chown(program, 65534, 65534)
        program.chmod(0o4755)
    with daemon.frozen():
        pid = finish(program, how, "crash")
    crash = triggered(daemon, pid)
    for snapshot in crash, daemon.snapshot():
        assert SECRET not in stored(snapshot)
    assert set(crash["trigger"]["registers"]) == {"ip", "sp"}
    assert sum("spin" in sample.stack for sample in samples(crash, pid)) >= 5
    assert functions(crash)[0] == "fault"
    assert re.search("Missing: .*withheld.*dump_anyway", daemon.ctl("show", crash["id"]).stdout)
    assert not any("Null pointer" in line for line in report(crash).get("diagnosis", []))


def test_the_rule_holds_for_what_ran_while_the_daemon_was_down(start_daemon, scratch):
    daemon = start_daemon(CONFIG)
    program = awkward.build(scratch)
    daemon.kill()
    pid = finish(program, "undumpable")
    snapshot = daemon.start().snapshot()
    assert samples(snapshot, pid) and SECRET not in stored(snapshot)


@pytest.mark.parametrize("how", ["inside", "above", "none"])
def test_a_stack_copy_ends_below_memory_that_is_marked_dontdump(start_daemon, scratch, how):
    daemon = start_daemon(CONFIG + '[sampling]\nstack_size = "32K"\nbuffer_per_cpu = "32M"\n')
    pid = finish(compile_program("undumped.c", scratch / "undumped"), how)
    crash = triggered(daemon, pid)
    daemon.kill()
    for snapshot in crash, daemon.start().snapshot(f"pid={pid}"):
        content = b"".join(path.read_bytes() for path in Path(snapshot["path"]).glob("*.*"))
        assert (b"kept-from-cores" in content) == (how == "none")
        assert sum(sample.stack[:2] == ["spin", "call_spin"] for sample in samples(snapshot)) > 50
    assert {"spin", "call_spin"} <= set(functions(crash))


def test_dump_anyway_makes_an_exception_and_status_counts_each_rule(start_daemon, scratch):
    daemon = start_daemon(CONFIG + '[privacy]\ndump_anyway = ["comm=awkward"]\n'
                          'exclude = ["comm=hidden", "comm=absent"]\n')
    crash = triggered(daemon, finish(awkward.build(scratch), "undumpable", "crash"))
    assert SECRET in stored(crash) and functions(crash)[:2] == ["fault", "hold_secret"]
    hidden = awkward.build(scratch, "hidden")
    finish(hidden, "plain")
    with ready(hidden, "nap"):
        wait_for(lambda: re.search(r"exclude +comm=hidden +2 +1\n", daemon.ctl("status").stdout),
                 "the rule's count")
    assert re.search(r"exclude +comm=absent +0 +0\n", daemon.ctl("status").stdout)


def test_an_excluded_user_stays_out_when_the_daemon_sees_its_processes_late(start_daemon, scratch):
    daemon = start_daemon('[privacy]\nexclude = ["uid=54321"]\n')
    program = awkward.build(scratch)
    with daemon.frozen():
        finish("sh", "-c", f"{program} plain; {program} plain; true", user=54321)
    snapshot = daemon.snapshot()
    assert SECRET not in stored(snapshot)
    assert "awkward" not in {sample.comm for sample in samples(snapshot)}


def test_a_reload_that_fails_for_memory_changes_nothing(start_daemon):
    daemon = start_daemon()
    daemon.reload('memory_limit = "64K"\n[trigger.crash]\nenabled = false\n'
                  '[store]\nmax_size = "77M"\n[privacy]\nexclude = ["comm=x"]\n')
    status = wait_for(lambda: (now := daemon.status()).get("warnings") and now, "the warning")
    assert int(status["store"]["max_size_bytes"]) != 77 << 20 and not status.get("privacy_rules")
    assert [each["enabled"] for each in status["triggers"] if each["name"] == "crash"] == [True]


@pytest.mark.parametrize("command", [["show"], ["export", "--format=folded", "-o", "out"]])
def test_root_parses_programs_as_nobody(start_daemon, scratch, command):
    daemon = start_daemon(CONFIG)
    program = awkward.build(scratch)
    (debug := scratch / ".debug").mkdir(0o700)
    run("objcopy", "--only-keep-debug", program, debug / "awkward.debug")
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}/awkward.debug", program)
    crash = triggered(daemon, finish(program, "plain", "crash"))
    text = run(*STRACE, "-y", "-o", scratch / "calls", "-e", "trace=setresuid,mmap,pread64",
               BIN / "itracectl", *command, crash["path"], cwd=debug).stdout
    before, after = (scratch / "calls").read_text().split("setresuid(65534, 65534, 65534)")
    assert "/buildid/" not in before and "/buildid/" in after
    assert "hold_secret" in (text or (debug / "out").read_text())


def test_a_trace_whose_code_only_root_can_open_is_not_read_piece_by_piece(scratch):
    program = forge.Program(scratch)
    data = forge.two_threads(program)
    data.trace(1, forge.psb(6000, program.again) + program.laps(2000), offset=4096)
    source = forge.snapshot(scratch / "snapshot", data, program)
    source.chmod(0o700)
    text = run(*STRACE, "-f", "-o", scratch / "calls", BIN / "itracectl", "export", source,
               "--format=calls").stdout
    assert text.count("call inner") >= 2000
    assert (scratch / "calls").read_text().count("/elf") < 50


def test_an_lldb_bundle_is_private_in_an_existing_folder(scratch):
    program = forge.Program(scratch)
    source = forge.two_threads(program).save(scratch / "perf.data")
    (bundle := scratch / "bundle").mkdir(0o755)
    subprocess.run([BIN / "itracectl", "export", source, "--format=lldb", "-o", bundle], check=True,
                   umask=0)
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in bundle.iterdir()} == {0o600}
