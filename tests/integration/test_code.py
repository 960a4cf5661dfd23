"""A snapshot carries the very code that ran, wherever it ran and whatever became of the file."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import subjects
from harness import PROGRAMS, compile_program, is_running, perf_script, run, wait_for

# History for many seconds, since a loaded machine is slow; and no time spent on its large programs.
CONFIG = '[sampling]\nfrequency = 99\nbuffer_per_cpu = "16M"\n[code]\nmax_file_size = "4M"\n'


def build(path, mark, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    return compile_program("marked.c", path, f"-DMARK={mark}", *flags)


def take(daemon, *match):
    return daemon.json("info", daemon.snapshot(*match)["id"])


def copies(snapshot, path):
    return [(Path(snapshot["path"]) / code["file"]).read_bytes()
            for code in snapshot["code"] if code["path"] == str(path)]


def reasons(snapshot, path):
    return [code["reason"] for code in snapshot["missing_code"] if code["path"] == str(path)]


def functions(snapshot):
    return set(perf_script(snapshot, "-F", "ip,sym").split())


def await_copy(daemon, program):
    content = program.read_bytes()

    def held():
        with contextlib.suppress(FileNotFoundError):
            return any(file.stat().st_size == len(content) and file.read_bytes() == content
                       for file in (daemon.state / "code").iterdir())

    wait_for(held, f"a copy of {program}")


def savers(daemon):
    listed = run("ps", "-o", "pid=,comm=", "--ppid", daemon.process.pid, check=False).stdout
    return [int(line.split()[0]) for line in listed.splitlines() if "itraced-saver" in line]


def test_a_forged_build_id_poisons_nothing(start_daemon, scratch):
    same_id = "-Wl,--build-id=0x" + "ab" * 20
    forged = build(scratch / "forged", "forged_work", same_id)
    genuine = build(scratch / "genuine", "genuine_work", same_id)
    daemon = start_daemon(CONFIG)
    run(forged, 200, user=65534)
    run(genuine, 200)
    assert copies(take(daemon, "comm=genuine"), genuine) == [genuine.read_bytes()]
    both = take(daemon, "comm=genuine", "comm=forged")
    forged.unlink()
    genuine.unlink()
    lines = perf_script(both, "-G", "-F", "comm,ip,sym").splitlines()
    ran = {(words[0], words[-1]) for words in map(str.split, lines) if words[-1].endswith("_work")}
    assert ran == {("forged", "forged_work"), ("genuine", "genuine_work")}


@pytest.mark.parametrize("impostor", ["symlink", "fifo"])
def test_nothing_in_a_programs_place_is_read(start_daemon, scratch, impostor):
    program = build(scratch / "replaced", "replaced_work")
    secret = build(scratch / "secret", "secret_work")
    daemon = start_daemon(CONFIG)
    with daemon.frozen():
        run(program, 100)
        program.unlink()
        program.symlink_to(secret) if impostor == "symlink" else os.mkfifo(program)
    snapshot = take(daemon, "comm=replaced")
    # Somebody else may still have had the real file open, and then it is found by its inode.
    assert reasons(snapshot, program) or b"replaced_work" in copies(snapshot, program)[0]
    assert not any(b"secret_work" in copy for copy in copies(snapshot, program))
    assert any("libc" in code["path"] for code in snapshot["code"])


def test_an_overwrite_in_place_keeps_both_builds(start_daemon, scratch):
    builds = [build(scratch / name, f"{name}_work") for name in ("old", "new")]
    program = scratch / "upgraded"
    daemon = start_daemon(CONFIG)
    for each in builds:
        shutil.copy(each, program)
        run(program, 200)
        await_copy(daemon, program)
    snapshot = take(daemon, "comm=upgraded")
    assert sorted(copies(snapshot, program)) == sorted(each.read_bytes() for each in builds)
    assert {"old_work", "new_work"} <= functions(snapshot)


def test_an_overwrite_before_the_copy_is_reported_and_not_guessed(start_daemon, scratch):
    program = build(scratch / "outrun", "old_work")
    later = build(scratch / "later", "new_work")
    daemon = start_daemon(CONFIG)
    with daemon.frozen():
        run(program, 100)
        shutil.copy(later, program)
    snapshot = take(daemon, "comm=outrun")
    assert reasons(snapshot, program) == ["the file was changed after it was mapped"]
    assert "new_work" not in functions(snapshot)


def test_a_chroot_that_is_gone_before_the_daemon_looks(start_daemon, scratch):
    if run("stat", "-f", "-c", "%T", scratch).stdout.strip() not in ("ext2/ext3", "xfs", "tmpfs"):
        pytest.skip("files are found by inode on ext4, XFS and tmpfs only")
    program = build(scratch / "jail" / "jailed", "jailed_work", "-static")
    daemon = start_daemon(CONFIG)
    with daemon.frozen():
        run("chroot", program.parent, "/jailed", 100)
    snapshot = take(daemon, "comm=jailed")
    assert copies(snapshot, "/jailed") == [program.read_bytes()]
    assert "jailed_work" in functions(snapshot)


@pytest.mark.parametrize("mount", [
    "mount -t tmpfs tmpfs root && cp image/boxed root",
    "mount -t overlay overlay -o lowerdir=image:empty root",
    "mount -t tmpfs tmpfs empty && mkdir empty/u empty/w && mount -t overlay overlay "
    "-o lowerdir=image,upperdir=empty/u,workdir=empty/w root && touch root/boxed",
], ids=["tmpfs", "overlay", "overlay-copied-up"])
def test_a_container_is_saved_and_can_be_unmounted(start_daemon, scratch, mount):
    program = build(scratch / "image" / "boxed", "boxed_work", "-static")
    for name in ("root", "empty"):
        (scratch / name).mkdir()
    if run("unshare", "-m", "sh", "-c", mount, cwd=scratch, check=False).returncode != 0:
        pytest.skip(f"cannot {mount}")
    daemon = start_daemon(CONFIG)
    script = f"{mount} && {{ chroot root /boxed 100000 & read _; kill $!; wait; umount root; }}"
    with subprocess.Popen(["unshare", "-m", "sh", "-c", script], cwd=scratch,
                          stdin=subprocess.PIPE) as container:
        await_copy(daemon, program)
        wait_for(lambda: "boxed_work" in functions(take(daemon, "comm=boxed")), "a sample")
    assert container.returncode == 0
    assert copies(take(daemon, "comm=boxed"), "/boxed") == [program.read_bytes()]


def test_a_hung_mount_stalls_nothing_else(start_daemon, scratch):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs FUSE")
    program = build(scratch / "program", "stuck_work")
    healthy = build(scratch / "healthy", "healthy_work")
    (scratch / "mount").mkdir()
    daemon = start_daemon(CONFIG)
    command = ["unshare", "-m", sys.executable, PROGRAMS / "hung_mount.py", scratch / "mount",
               program, str(daemon.process.pid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        try:
            wait_for(lambda: "does not answer" in daemon.log(), "the daemon to give up")
            assert server.stdout.readline() == b"hung\n"
            run(healthy, 200)
            snapshot = take(daemon, "comm=healthy", "comm=stuck")
            assert copies(snapshot, healthy) == [healthy.read_bytes()]
            assert "answer" in reasons(snapshot, scratch / "mount" / "stuck")[0]
            children = savers(daemon)
            assert len(children) == 2
            daemon.stop()
        finally:
            server.stdin.close()
    wait_for(lambda: not any(map(is_running, children)), "the savers to end")


def test_a_program_on_a_mount_that_shuts_out_root_is_saved(start_daemon, scratch):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs FUSE")
    program = build(scratch / "program", "private_work")
    (scratch / "mount").mkdir()
    daemon = start_daemon(CONFIG)
    command = ["unshare", "-m", sys.executable, PROGRAMS / "hung_mount.py", scratch / "mount",
               program, "private"]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        await_copy(daemon, program)
        wait_for(lambda: "private_work" in functions(take(daemon, "comm=stuck")), "a sample")
    assert copies(take(daemon, "comm=stuck"), scratch / "mount" / "stuck") == [program.read_bytes()]
    for pid in savers(daemon):
        assert "Uid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0" in Path(f"/proc/{pid}/status").read_text()


def test_the_saver_holds_nothing_and_dies_with_the_daemon(start_daemon, scratch):
    program = build(scratch / "brief", "brief_work")
    daemon = start_daemon(CONFIG)
    run(program, 100, user=65534)
    await_copy(daemon, program)
    [saver] = savers(daemon)
    assert "SigBlk:\t0000000000000000" in Path(f"/proc/{saver}/status").read_text()
    held = run("ls", "-l", f"/proc/{saver}/fd", check=False).stdout
    assert str(program) not in held and "perf_event" not in held
    os.kill(saver, signal.SIGSTOP)  # So that it cannot just notice its socket closing.
    daemon.kill()
    wait_for(lambda: not is_running(saver), "the saver to die")


def test_code_is_saved_with_only_the_capabilities_to_record(start_daemon, scratch):
    program = build(scratch / "plain", "plain_work")
    daemon = start_daemon(CONFIG, prefix=["setpriv", "--bounding-set=-all,+perfmon,+ipc_lock"])
    if daemon.status()["state"] != "recording":
        pytest.skip("this kernel wants CAP_SYS_ADMIN for recording")
    run(program, 200)
    assert copies(take(daemon, "comm=plain"), program) == [program.read_bytes()]


def test_a_file_over_quota_is_listed_as_missing(start_daemon, scratch):
    program = build(scratch / "bulky", "bulky_work")
    os.truncate(program, 5 << 20)
    daemon = start_daemon(CONFIG)
    run(program, 200)
    assert "max_file_size" in reasons(take(daemon, "comm=bulky"), program)[0]


def test_a_running_program_is_saved_once_its_quota_is_raised(start_daemon, scratch):
    program = subjects.build(scratch, "bulky")
    os.truncate(program, 5 << 20)
    daemon = start_daemon(CONFIG)
    with subjects.launch(program, "on-demand", stdin=subprocess.PIPE,
                         stdout=subprocess.PIPE) as running:
        running.stdin.write(b"x")
        running.stdin.flush()
        running.stdout.readline()
        assert "max_file_size" in reasons(take(daemon, "comm=bulky"), program)[0]
        daemon.reload(CONFIG.replace('"4M"', '"6M"'))
        await_copy(daemon, program)
        wait_for(lambda: copies(take(daemon, "comm=bulky"), program), "a snapshot with its code")
