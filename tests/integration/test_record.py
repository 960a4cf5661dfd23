"""Recording, and snapshots as stock perf reads them."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import BIN, SANITIZE, perf_script, run, wait_for
from subjects import ROOMY, assert_worked, build, finish, launch, proc_status, samples

CPUS = sorted(os.sched_getaffinity(0))


def test_deleted_programs_and_two_builds_at_one_path_unwind(start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    builds = {work: build(scratch, work, work) for work in ("first_build", "second_build")}
    pids = {}
    for work, program in builds.items():
        pids[work] = finish(program.rename(scratch / "app"), "exit")
        (scratch / "app").unlink()
    snapshot = daemon.snapshot()
    for work, pid in pids.items():
        assert_worked(snapshot, pid, work)
    assert len({code["build_id"] for code in snapshot["code"] if code["path"].endswith("app")}) == 2


def test_names_and_mappings_are_those_of_the_moment(start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    first, second = build(scratch, "first", "before"), build(scratch, "second", "after")
    plugins = [(build(scratch, f"{name}.so", name, ["-shared", "-fPIC"]), name)
               for name in ("plugin_a", "plugin_b")]
    changer = finish(first, "exec", second, "rename", "renamed")
    loader = finish(first, "plugins", *plugins[0], *plugins[1])
    snapshot = daemon.snapshot("exe=" + str(scratch / "*"))

    seen = [(sample.comm, sample.stack[0]) for sample in samples(snapshot, changer)
            if sample.stack[:1] in (["before"], ["after"])]
    assert list(dict.fromkeys(seen)) == [("first", "before"), ("second", "after"),
                                         ("renamed", "after")]
    assert_worked(snapshot, changer, "after")
    # The second plugin takes the addresses that the first gave up.
    leaves = [sample.stack[0] for sample in samples(snapshot, loader) if sample.stack]
    assert [leaf for leaf in dict.fromkeys(leaves) if "plugin_" in leaf] == ["plugin_a", "plugin_b"]


def test_a_program_without_a_build_id_is_saved(start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    program = build(scratch, flags=["-Wl,--build-id=none"])
    pid = finish(program, "exit")
    snapshot = daemon.snapshot(str(pid))
    assert_worked(snapshot, pid)
    program.unlink()
    assert "main;busy;work" in daemon.ctl("export", snapshot["id"], "--format", "folded").stdout


def test_frame_pointer_stacks(start_daemon, scratch):
    daemon = start_daemon('[sampling]\nstacks = "frame-pointer"\n')
    pid = finish(build(scratch, flags=["-O0", "-fno-omit-frame-pointer"]), "exit")
    assert_worked(daemon.snapshot(str(pid)), pid)


def test_a_wrapped_ring_gives_whole_records_and_says_what_it_covers(start_daemon, scratch):
    daemon = start_daemon('[sampling]\nbuffer_per_cpu = "256K"\n')
    program = build(scratch)
    spinner = launch("sh", "-c", f"while :; do {program} exit; done", cpu=CPUS[0])
    try:
        finish(program, "exit", cpu=CPUS[0])
        snapshot = daemon.snapshot("--cpus", str(CPUS[0]))
    finally:
        spinner.kill()
        spinner.wait()
    assert {span["cpu"] for span in snapshot["coverage"]} == {CPUS[0]}
    (span,) = [span for span in snapshot["coverage"] if span["source"] == "sampling"]
    lines = perf_script(snapshot, "-F", "time,event", "--ns", "-G").splitlines()
    times = [int(line.split(":")[0].replace(".", "")) for line in lines if "cpu-clock" in line]
    assert span["wrapped"] and len(times) == int(span["records"]) > 20
    assert int(span["start_ns"]) == times[0] and times[-1] <= int(span["end_ns"])
    assert abs(int(snapshot["clock"]["perf_ns"]) - int(span["end_ns"])) < 1e9


def test_the_unused_part_of_a_stack_copy_is_dropped(start_daemon, scratch):
    daemon = start_daemon(ROOMY + 'stack_size = "32K"\n')
    pid = finish(build(scratch), "exit", env={})
    spans = [span for span in daemon.snapshot(str(pid))["coverage"] if span["source"] == "sampling"]
    assert sum(int(span["bytes"]) for span in spans) < 16384 * sum(
        int(span["records"]) for span in spans)


def test_last_trims_and_after_runs_on(start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    program = build(scratch)
    early = finish(program, "exit")
    time.sleep(0.3)
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(daemon.snapshot, "--last", "200ms", "--after", "3s")
        time.sleep(0.5)
        late = finish(program, "exit")
        snapshot = taking.result()
    asked = int(snapshot["trigger"]["time_ns"])
    for span in snapshot["coverage"]:
        assert int(span["start_ns"]) >= asked - 200e6 and int(span["end_ns"]) >= asked + 2.99e9
    assert not samples(snapshot, early)
    assert_worked(snapshot, late)


def test_a_match_narrows_samples_and_code(start_daemon, scratch):
    daemon = start_daemon(ROOMY)
    wanted = finish(build(scratch, "wanted"), "exit")
    finish(build(scratch, "other", "elsewhere"), "exit")
    snapshot = daemon.snapshot("comm=want*")
    assert {sample.pid for sample in samples(snapshot)} == {wanted}
    assert not [code for code in snapshot["code"] if "other" in code["path"]]
    refused = daemon.ctl("snapshot", "comm=no-such-name", check=False)
    assert refused.returncode == 1 and "no running or recorded process matches" in refused.stderr


@pytest.mark.parametrize("rule", ["comm=secretive", "exe=*/secretive", "uid=54321"])
def test_what_privacy_excludes_never_reaches_the_disk(start_daemon, scratch, rule):
    program = build(scratch, "secretive", "handles_the_secret")
    public = build(scratch)
    daemon = start_daemon(ROOMY + f'[privacy]\nexclude = ["pid=1234567", "{rule}"]\n')
    private = finish(program, "fault", user=54321)
    other = finish(public, "exit")
    snapshot = daemon.snapshot()
    assert_worked(snapshot, other)
    assert not [sample for sample in samples(snapshot, private) if sample.comm == "secretive"]
    assert private not in [entry["trigger"]["pid"] for entry in daemon.snapshots()]
    image = program.read_bytes()
    for path in daemon.state.rglob("*"):
        assert not path.is_file() or path.stat().st_size != len(image) or path.read_bytes() != image


def test_requests_that_arrive_together_share_a_copy(start_daemon):
    daemon = start_daemon()
    daemon.snapshot()
    before = int(daemon.status()["counters"]["ring_copies"])
    daemon.process.send_signal(signal.SIGSTOP)
    command = [BIN / "itracectl", "--socket", daemon.socket, "--json", "snapshot"]
    clients = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(8)]
    time.sleep(1)
    daemon.process.send_signal(signal.SIGCONT)
    assert len({json.loads(client.communicate()[0])["id"] for client in clients}) == 8
    assert int(daemon.status()["counters"]["ring_copies"]) - before < 8


def test_rings_shrink_to_fit_the_memory_limit(start_daemon):
    limit = 2 * os.cpu_count()
    status = start_daemon(f'memory_limit = "{limit}M"\n').status()
    sampling = next(source for source in status["sources"] if source["name"] == "sampling")
    assert "memory_limit" in sampling["detail"]
    copy = sum(int(ring["size_bytes"]) for source in status["sources"] for ring in source["rings"])
    assert int(status["memory"]["ring_bytes"]) + copy <= limit << 20


@pytest.mark.parametrize("config, complaint", [
    ('memory_limit = "64K"', "raise memory_limit"),
    ('[sampling]\ncpus = "4000"', "names no CPU"),
    ("[pt]\nenabled = true", "no Intel PT"),
])
def test_a_configuration_that_cannot_work_is_refused(start_daemon, scratch, config, complaint):
    if "PT" in complaint and Path("/sys/bus/event_source/devices/intel_pt").exists():
        pytest.skip("this machine has Intel PT")
    (scratch / "bad.toml").write_text(config)
    result = run(BIN / "itraced", "--config", scratch / "bad.toml",
                 "--runtime-dir", scratch / "run", "--state-dir", scratch / "state", check=False)
    assert result.returncode == 1 and complaint in result.stderr
    assert not (scratch / "run" / "keeper.sock").exists()
    run(BIN / "itraced", "--config", scratch / "bad.toml", "--check-config")
    result = run(BIN / "itraced", "--config", scratch / "bad.toml", "--check-machine", check=False)
    assert result.returncode == 1 and complaint in result.stderr


def test_the_table_is_bounded_and_keeps_the_living(start_daemon, scratch):
    program = build(scratch, "long-lived")
    stormer = build(scratch, "storm", flags=["-static"])
    daemon = start_daemon()
    with launch(program, "on-demand", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as survivor:
        memory = []
        for _ in range(5):
            finish(stormer, "storm", 10_000)
            status = daemon.status()
            memory.append(proc_status(daemon.process.pid, "RssAnon"))
        survivor.stdin.write(b"!")
        survivor.stdin.flush()
        survivor.stdout.readline()
        snapshot = daemon.snapshot()
    assert_worked(snapshot, survivor.pid)
    assert {sample.comm for sample in samples(snapshot, survivor.pid)} == {"long-lived"}
    assert int(status["counters"]["sideband_records"]) > 200_000
    assert int(status["memory"]["exited_processes"]) < 50_000  # Of 100,000 forks and execs.
    assert memory[4] < 1.25 * max(memory[:3]) or SANITIZE


def test_the_daemon_does_not_feed_on_its_own_work(start_daemon):
    daemon = start_daemon()

    def tasks():
        pid = daemon.process.pid
        threads = os.listdir(f"/proc/{pid}/task")
        children = [Path(f"/proc/{pid}/task/{tid}/children").read_text() for tid in threads]
        return {*threads, *" ".join(children).split()}

    daemon.snapshot()
    before = tasks()
    for _ in range(100):
        daemon.snapshot("--last", "10ms", str(daemon.process.pid))
    after = tasks()
    assert before <= after and len(after - before) < 5  # gRPC's pools fill as they are needed.

    def cpu_time():
        return sum(int(path.read_text().split()[0])
                   for path in Path(f"/proc/{daemon.process.pid}/task").glob("*/schedstat"))

    def is_idle():
        start = cpu_time()
        time.sleep(0.5)
        return cpu_time() - start < 5e6

    wait_for(is_idle, "the daemon to rest")
