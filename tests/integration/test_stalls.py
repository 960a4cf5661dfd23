"""`show` says who waited, for whom, and what that one was doing."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from awkward import fill_scheduler_ring, ready, report
from cgroups import in_new_cgroup
from exports import export, lines
from harness import BIN, compile_program, perf_script, run, wait_for
from subjects import launch, samples

CONFIG = '[scheduler]\nbuffer_per_cpu = "4M"\n[sampling]\nbuffer_per_cpu = "16M"\n'
pytestmark = pytest.mark.usefixtures("own_cgroup")


@pytest.fixture(scope="module")
def program(daemon):
    return compile_program("stalls.cc", daemon.folder / "stalls", "-O2")


def names(activity):
    return [frame["function"] for frame in activity["stack"].get("frames", [])]


def path_of(found):
    return [link["activity"] for link in found["critical_path"]]


def threads_of(found):
    return [activity["thread"]["name"] for activity in path_of(found)]


def sentence(snapshot, *match):
    text = run(BIN / "itracectl", "show", snapshot["path"], *match).stdout
    print(text)
    return text.splitlines()[1]


def after(daemon, program, how, *prefix):
    with ready(*prefix, program, how, cwd=daemon.folder):
        return daemon.snapshot("--last", "10s", "exe=" + str(program))


@pytest.fixture
def own(program, request):
    """A copy, so that a match on it finds nothing of another test."""
    name = re.sub(r"\W", "", request.node.name)[-40:]
    return Path(shutil.copy(program, program.with_name(name)))


@pytest.mark.parametrize("how", ["mutex", "pool"])
def test_a_mutex_leads_to_its_holder(daemon, own, how):
    snapshot = after(daemon, own, how)
    assert re.fullmatch(r"request \d+ waited \d+\.\d ms in look_up for holder \d+, "
                        r"which slept \d+\.\d ms in slow_backend < refresh\.", sentence(snapshot))
    found = report(snapshot)
    assert found["cause"] == "timer" and found["critical_path"][0]["certainty"] == "likely"
    waiter, holder = path_of(found)
    assert waiter["system_call"] == "futex" and waiter["object"].startswith("a lock at 0x")
    assert waiter["stack"]["origin"] == holder["stack"]["origin"] == "wait"
    if how == "pool":
        # Some have just woken, and threads of another state are another group.
        groups = [group for group in found["thread_groups"]
                  if group["threads"][0]["name"] == "idler"]
        waiting = [group["activity"] for group in groups if group["activity"]["state"] != "running"]
        assert sum(len(group["threads"]) for group in groups) == 100
        assert 1 <= len(waiting) <= 3 and all("idle" in names(each) for each in waiting)


def test_a_service_does_not_pay_for_the_waits_of_another(daemon, own):
    naps = "while :; do for i in $(seq 100); do sleep 0.55 & done; wait; done"
    with launch("sh", "-c", naps) as busy:
        try:
            time.sleep(1)
            with in_new_cgroup():
                snapshot = after(daemon, own, "mutex")
        finally:
            busy.kill()
    assert [activity["stack"]["origin"] for activity in path_of(report(snapshot))] == ["wait"] * 2


def test_two_system_calls_at_one_address_and_depth_are_two_places(daemon, own):
    """Since glibc 2.41, most system calls that block are made at one address."""
    waits = report(after(daemon, own, "one-address"), "--full")["longest_waits"]
    calls = {(wait["system_call"], wait["ongoing"]) for wait in waits if wait["system_call"]}
    assert calls == {("nanosleep", False), ("read", True)}


def test_stock_perf_reads_the_waits_and_the_switches(daemon, own):
    snapshot = after(daemon, own, "mutex")
    found = [sample for sample in samples(snapshot) if sample.comm in ("request", "holder")]
    assert [s.comm for s in found if s.event == "wait" and "look_up" in s.stack] == ["request"]
    assert [s.comm for s in found if s.event == "wait" and "refresh" in s.stack] == ["holder"]
    assert "holder" in [sample.comm for sample in found if sample.event == "waker"]
    assert [s for s in samples(snapshot) if s.event == "waiting" and "main" in s.stack]
    waiter = path_of(report(snapshot))[0]
    text = perf_script(snapshot, "--show-switch-events", "--ns", "-G", "-F", "tid,time")
    tid = waiter["thread"]["tid"]
    turns = re.findall(rf"{tid} +(\d+)\.(\d+): PERF_RECORD_SWITCH_CPU_WIDE", text)
    times = [int(seconds + rest) for seconds, rest in turns]
    assert max(b - a for a, b in zip(times, times[1:])) >= int(waiter["duration_ns"]) > 100e6


def test_a_new_cgroup_does_not_inherit_the_spent_budget_of_one_that_has_gone(daemon):
    def naps():
        with in_new_cgroup():
            script = "for i in $(seq 30); do sleep 0.1 & echo $!; done; wait"
            return {int(pid) for pid in run("sh", "-c", script).stdout.split()}

    # A budget has 32. Only some cgroups get the address of an earlier one.
    for _ in range(10):
        groups = [naps() for _ in range(4)]
        snapshot = daemon.snapshot("--last", "10s", "comm=sleep")
        found = {sample.pid for sample in samples(snapshot) if sample.event == "wait"}
        assert min(len(pids & found) for pids in groups) > 20


def test_switches_agree_with_those_that_perf_records(daemon, program):
    def switches(text):
        return re.findall(rf"{pid} +([\d.]+): PERF_RECORD_SWITCH_CPU_WIDE OUT( preempt)?", text)

    data = daemon.folder / "perf.data"
    options = ["--show-switch-events", "--ns", "-G", "-F", "tid,time"]
    pid = int(run("perf", "record", "-q", "-aNB", "-e", "dummy", "--switch-events", "-o", data,
                  "--", "sh", "-c", "echo $$; for i in $(seq 50); do sleep 0.01; done").stdout)
    ours = switches(perf_script(daemon.snapshot(f"pid={pid}"), *options))
    theirs = switches(run("perf", "script", "-i", data, *options).stdout)
    distances = sorted(min(abs(float(time) - float(other)) for other, its in ours if its == kind)
                       for time, kind in theirs)
    # A virtual CPU may be taken away between the two stamps.
    assert len(theirs) >= 50 and distances[len(distances) * 9 // 10] < 20e-6


@pytest.mark.parametrize("how, waited_in, waited_on", [
    ("condition", "await_result", "a futex"), ("pipe", "await_reply", "a pipe"),
    ("unix", "await_reply", "a socket"), ("tcp", "await_reply", "the socket to 127.0.0.1:")])
def test_a_wait_leads_to_the_thread_that_computed(daemon, own, how, waited_in, waited_on):
    snapshot = after(daemon, own, how)
    found = report(snapshot, "comm=request")
    waiter, holder = path_of(found)
    assert waited_in in names(waiter) and waiter["object"].startswith(waited_on)
    assert holder["thread"]["name"] == "holder" and "crunch" in names(holder)
    # On a crowded machine it spends longer in the queue than on a CPU.
    assert found["cause"] == {"running": "computing", "preempted": "cpu"}[holder["state"]]


def test_a_path_goes_through_several_threads(daemon, own):
    found = report(after(daemon, own, "chain"))
    assert threads_of(found) == ["request", "holder", "backend"] and found["cause"] == "timer"
    assert "reply" in names({"stack": found["critical_path"][1]["waker_stack"]})


def test_a_narrowed_snapshot_says_whom_it_leaves_out(daemon, own):
    with ready(own, "pipe") as process:
        snapshot = daemon.snapshot(f"pid={process.pid}")
    assert sentence(snapshot, "comm=request").endswith("which this snapshot leaves out.")
    assert "holder" not in {sample.comm for sample in samples(snapshot)}


@pytest.mark.parametrize("prefix", [(), ("unshare", "--pid", "--kill-child")])
def test_a_deadlock_is_found_when_no_ring_remembers_it(start_daemon, own, prefix):
    with ready(*prefix, own, "deadlock"):
        late = start_daemon('[scheduler]\nbuffer_per_cpu = "16K"\n')
        for cpu in os.sched_getaffinity(0):
            fill_scheduler_ring(cpu)
        snapshot = late.snapshot(f"exe={own}")
    assert re.fullmatch(r"Deadlock: one (\d+) waits in take_both for other (\d+); "
                        r"other \2 waits in take_both for one \1\.", sentence(snapshot))


@pytest.mark.parametrize("how, size, inside", [("self", 1, "take_both"), ("files", 2, "lock_file")])
def test_other_deadlocks(daemon, own, how, size, inside):
    (deadlock,) = report(after(daemon, own, how))["deadlocks"]
    assert len(deadlock["links"]) == size
    assert all(inside in names(link["activity"]) for link in deadlock["links"])


def test_a_lock_that_is_merely_held_is_no_deadlock(daemon, own):
    found = report(after(daemon, own, "no-deadlock"))
    assert not found["deadlocks"] and threads_of(found) == ["other", "one"]
    assert found["critical_path"][0]["certainty"] == "certain" and path_of(found)[0]["ongoing"]


def released_after_the_copy(daemon, *command):
    """A snapshot of a program that goes on before the daemon has looked at its threads."""
    def copies():
        return daemon.status()["counters"]["ring_copies"]

    with ready(*command) as process:
        before = copies()
        with daemon.holding("itraced-threads"):
            request = launch(BIN / "itracectl", "--socket", daemon.socket, "--json", "snapshot",
                             f"pid={process.pid}", stdout=subprocess.PIPE)
            wait_for(lambda: copies() != before, "the copy")
            os.write(process.stdin.fileno(), b"\n")
            assert process.stdout.readline() == b"ready\n"
        return json.loads(request.communicate()[0])


def test_a_wait_that_ends_while_the_snapshot_is_taken_has_its_stack_and_waker(daemon, own):
    found = report(released_after_the_copy(daemon, own, "release"))
    assert threads_of(found) == ["request", own.name[:15]]
    waiter = path_of(found)[0]
    assert "look_up" in names(waiter) and waiter["stack"]["origin"] == "wait"
    assert waiter["object"].startswith("a lock at 0x") and waiter["ongoing"]


TWO_WAITS = """import sys, threading
def first_wait():
    threading.Timer(0.4, print, ["ready"], {"flush": True}).start()
    sys.stdin.readline()
first_wait()
print("ready", flush=True)
sys.stdin.readline()"""


def test_such_a_wait_has_its_python_calls_when_another_has_begun(daemon):
    found = report(released_after_the_copy(daemon, sys.executable, "-c", TWO_WAITS), "--full")
    (wait,) = [wait for wait in found["longest_waits"] if wait["system_call"] == "read"]
    assert "first_wait" in names(wait) and wait["ongoing"]


def test_a_thread_that_only_sleeps_is_no_stall(daemon):
    with launch("sleep", 60) as process:
        time.sleep(0.5)
        found = report(daemon.snapshot(f"pid={process.pid}", "--last", "300ms"))
        process.kill()
    assert not found["critical_path"]
    assert found["thread_groups"][0]["activity"]["system_call"] == "clock_nanosleep"


def test_the_dump_rule_and_privacy_cover_waits(daemon, own, start_daemon):
    private = start_daemon(f'[privacy]\nexclude = ["exe={own}"]\n')
    snapshot = after(daemon, own, "secret")
    waiter = path_of(report(snapshot))[0]
    assert waiter["object"] == "a lock" and "withheld" in waiter["stack"]["incomplete"]
    assert not [sample for sample in samples(snapshot)
                if sample.event != "cpu-clock" and {"look_up", "refresh"} & set(sample.stack)]
    # A fork of the tests' own process would start gRPC's threads, so another program is the parent.
    with ready("unshare", "--kill-child", own, "deadlock") as parent:
        child = int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text())
        whole = private.snapshot()
    # Before its exec it was its parent's program.
    assert {sample.comm for sample in samples(whole, child)} <= {"unshare"}
    assert not report(whole)["deadlocks"]


def test_waits_survive_a_kill_of_the_daemon(start_daemon, own):
    daemon = start_daemon(CONFIG)
    with ready(own, "chain") as early:
        daemon.kill()
        with ready(own, "mutex") as meanwhile:
            snapshot = daemon.start().snapshot(f"exe={own}")
    assert threads_of(report(snapshot, f"pid={early.pid}")) == ["request", "holder", "backend"]
    assert threads_of(report(snapshot, f"pid={meanwhile.pid}")) == ["request", "holder"]


def test_nothing_is_recorded_of_a_pause(start_daemon, own):
    daemon = start_daemon()
    daemon.ctl("pause")
    with ready(own, "mutex"):
        daemon.ctl("resume")
        snapshot = daemon.snapshot(f"exe={own}")
    assert {sample.event for sample in samples(snapshot)} == {"waiting"}
    # Its last wait began at some time in the pause.
    (pause,) = [loss for loss in snapshot["losses"] if loss["reason"] == "paused"]
    (group,) = report(snapshot)["thread_groups"]
    assert int(group["activity"]["start_ns"]) >= int(pause["end_ns"])


def test_without_bpf_show_says_what_it_cannot_know(start_daemon, own):
    daemon = start_daemon(prefix=["setpriv", "--bounding-set=-bpf,-sys_admin"])
    assert any("no wakings" in warning for warning in daemon.status()["warnings"])
    found = report(after(daemon, own, "mutex"))
    # Time in the queue needs no wakings, and a crowded machine gives it some.
    assert not found["critical_path"] or (found["cause"], len(path_of(found))) == ("cpu", 1)
    assert found["longest_waits"]
    assert any("Wakings were not recorded" in note for note in found["missing"])


def test_folded_stacks_weigh_time_off_cpu(daemon, own):
    snapshot = after(daemon, own, "mutex")
    (line,) = [line for line in lines(snapshot["path"], "folded", "--off-cpu")
               if "look_up" in line and "[waiting]" in line]
    assert line.startswith("request;")
    assert line.split()[-1] == path_of(report(snapshot))[0]["duration_ns"]


def test_perfetto_has_runnable_time_arrows_and_the_stacks_of_waits(daemon, own):
    export(after(daemon, own, "mutex")["path"], "perfetto", "-o", daemon.folder / "trace")
    with (daemon.folder / "trace").open() as trace:
        text = run("protoc", "--decode_raw", stdin=trace).stdout
    flows = re.findall(r" 47: (0x\w+)", text)
    assert flows and flows == re.findall(r" 48: (0x\w+)", text)
    assert b"runnable" in (content := (daemon.folder / "trace").read_bytes())
    assert b"look_up" in content
    kinds = re.findall(r"11 {\s+9: ([12])\s", text)
    assert kinds.count("1") == kinds.count("2") > 10


def test_a_shell_waits_for_its_child(daemon):
    with launch("sh", "-c", "sleep 1; :") as shell:
        time.sleep(0.4)
        found = report(daemon.snapshot(), f"pid={shell.pid}")
    assert threads_of(found) == ["sh", "sleep"] and found["cause"] == "timer"


def test_time_in_the_queue_is_not_called_blocked(daemon):
    cpu = min(os.sched_getaffinity(0))
    with launch("nice", "-n", -20, "sha256sum", "/dev/zero", cpu=cpu) as hog:
        with launch("chrt", "-i", 0, "sh", "-c", "while :; do :; done", cpu=cpu) as meek:
            time.sleep(2)
            found = report(daemon.snapshot(), f"pid={meek.pid}", "--last", "1s")
            hog.kill()
            meek.kill()
    (waiter,) = path_of(found)
    assert waiter["state"] == "preempted" and found["cause"] == "cpu"
    assert waiter["meanwhile"]["thread"]["pid"] == hog.pid


@contextmanager
def serving(*command, **options):
    with launch(*command, stdout=subprocess.DEVNULL, **options) as server:
        try:
            yield server
        finally:
            server.send_signal(signal.SIGINT)


@contextmanager
def own_network():
    """A prefix for commands that share a loopback device of their own."""
    with ready("unshare", "--net", "sh", "-c", "ip link set lo up; echo ready; read _") as holder:
        yield ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]


@pytest.fixture
def redis(scratch):
    # Debian's server is the same program as its tools.
    server = shutil.copy(shutil.which("redis-check-rdb"), scratch / "redis-server")
    with own_network() as inside:
        with serving(*inside, server, "--save", "", "--enable-debug-command", "yes", cwd=scratch):
            wait_for(lambda: run(*inside, "redis-cli", "ping", check=False).stdout == "PONG\n",
                     "Redis")
            yield [*inside, "redis-cli"]


@pytest.mark.parametrize("moment", ["during", "afterwards"])
@pytest.mark.parametrize("slow, cause", [(["debug", "sleep", 2], "debugCommand"),
                                         (["keys", f"*[{'z' * 1000}]"], "keysCommand")])
def test_a_client_of_redis(daemon, redis, slow, cause, moment):
    run(*redis, "debug", "populate", 60000, "a-rather-long-prefix")
    with launch(*redis, *slow, stdout=subprocess.DEVNULL):
        time.sleep(0.1)
        with launch(*redis, "get", "x", stdout=subprocess.DEVNULL) as client:
            time.sleep(0.3) if moment == "during" else client.wait()
            snapshot = daemon.snapshot()
    assert re.search(rf"^redis-cli {client.pid} waited .* for redis-server \d+, which",
                     sentence(snapshot, f"pid={client.pid}"))
    assert cause in names(path_of(report(snapshot, f"pid={client.pid}"))[-1])


@pytest.mark.parametrize("moment", ["during", "afterwards"])
def test_a_query_behind_a_row_lock(daemon, scratch, moment):
    tools = max(Path("/usr/lib/postgresql").glob("*/bin/postgres")).parent
    user = {"user": 65534, "group": 65534, "cwd": scratch}
    os.chown(scratch, 65534, 65534)
    run(tools / "initdb", "--no-sync", "-U", "test", "data", **user)
    psql = [tools / "psql", "-Xq", "-h", scratch, "-U", "test", "postgres", "-c"]
    with serving(tools / "postgres", "-D", "data", "-F", "-k", scratch, "-h", "", **user):
        wait_for(lambda: run(*psql, "create table t as select 1 n", check=False).returncode == 0,
                 "PostgreSQL")
        with launch(*psql, "update t set n = 2; select pg_sleep(2.5)", stdout=subprocess.DEVNULL):
            wait_for(lambda: "PgSleep" in run(*psql, "table pg_stat_activity").stdout, "the lock")
            with launch(*psql, "update t set n = 3") as query:
                time.sleep(0.7) if moment == "during" else query.wait()
                snapshot = daemon.snapshot()
    assert sentence(snapshot, f"pid={query.pid}").startswith(f"psql {query.pid} waited")
    _, backend, *rest = path_of(report(snapshot, f"pid={query.pid}"))
    assert {"XactLockTableWait", "heap_update"} <= set(names(backend))
    if moment == "afterwards":
        assert "pg_sleep" in names(rest[0])
