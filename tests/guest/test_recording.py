"""The installed daemon's snapshots, decoded by stock perf."""

import pytest

from vm.service import loss_reasons, source
from vm.workloads import fib_calls, thread_owners

AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"


def leaf_calls(snapshot, tid):
    return sum(branch.tid == tid and (branch.kind, branch.target_symbol) == ("call", "leaf")
               for branch in snapshot.branches)


@pytest.mark.essential
def test_one_snapshot_has_the_exact_trace_and_the_stacks(guest, itraced, fib):
    assert guest.run("cat /proc/sys/kernel/perf_event_paranoid").stdout == "3\n"
    status = itraced.start('[sampling]\nfrequency = 199\nbuffer_per_cpu = "16M"\n')
    assert {entry["name"]: entry["state"] for entry in status["sources"]} == {
        "pt": "recording", "sampling": "recording", "scheduler": "recording", "waits": "recording",
        "runtimes": "recording"}
    assert status["crash_detection"] == "freeze"
    assert status.get("warnings", []) == []

    pid = fib(15)
    # A sample of an exiting task damages the record before it in the ring.
    guest.run("for _ in {1..20}; do /bin/true; done")
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert snapshot.calls(pid)["fib"] == 1973
    stacks = [stack for stack in snapshot.stacks(pid) if "fib" in stack]
    assert stacks and all("main" in stack for stack in stacks)
    assert any(stack.count("fib") > 5 for stack in stacks)


@pytest.mark.parametrize("cycle_accurate", ["false", "true"])
def test_threads_that_share_and_change_cpus_decode_whole(guest, itraced, cycle_accurate):
    itraced.start(f"[pt]\ncycle_accurate = {cycle_accurate}\n")
    owners = thread_owners(guest.run("/opt/workloads/threads 20").stdout)
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    for function, tid in owners.items():
        assert snapshot.threads_in(function) == {tid}
        assert leaf_calls(snapshot, tid) == 20 * 50
        assert {branch.cpu for branch in snapshot.branches if branch.tid == tid} == {0, 1}
    has_cyc = any(packet.startswith("CYC") for packet in snapshot.packets())
    assert has_cyc == (cycle_accurate == "true")


@pytest.mark.essential
def test_wrapped_rings_keep_threads_apart_in_three_snapshots_in_a_row(guest, itraced):
    """The program runs on throughout, so each snapshot cuts the trace in mid-flight."""
    itraced.start('[pt]\nbuffer_per_cpu = "32K"\n')
    guest.run("systemd-run -q -u threads -p StandardOutput=file:/tmp/threads.out "
              "stdbuf -oL /opt/workloads/threads 1000000")
    try:
        guest.wait_until("[ $(wc -l </tmp/threads.out) = 4 ]")
        # A round writes over 500 bytes and yields once, so this wraps each ring many times.
        guest.wait_until("""awk '/ctxt_switches/ { n += $2 } END { exit n < 1500 }' \\
            /proc/$(pidof threads)/task/*/status""")
        taken = [itraced.json("snapshot") for _ in range(3)]
    finally:
        output = guest.run("systemctl stop threads; cat /tmp/threads.out; rm /tmp/threads.out")
    owners = thread_owners(output.stdout)

    for snapshot in map(itraced.fetch, taken):
        assert snapshot.errors == []
        assert all(snapshot.coverage("pt", cpu)["wrapped"] for cpu in (0, 1))
        for function, tid in owners.items():
            assert snapshot.threads_in(function) == {tid}
        assert {branch.tid for branch in snapshot.branches} <= set(owners.values())
        assert {branch.cpu for branch in snapshot.branches} == {0, 1}


def test_a_cpu_without_timing_packets_is_traced(broadwell, itraced, fib):
    itraced.start("[pt]\nenabled = true\n")
    pid = fib(15)
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert snapshot.calls(pid)["fib"] == 1973


def test_code_is_saved_from_wherever_it_ran(guest, itraced):
    """The unit's sandbox hides all of these places from the daemon's own view."""
    itraced.start()
    guest.run("mkdir -p /home/user /mnt/private; chown nobody /home/user; chmod 700 /home/user")
    # A different build id for each place, so that no copy can stand in for another.
    program = (guest.fetch("/opt/workloads/fib")).read_bytes()
    at = program.index(b"\x03\0\0\0GNU\0") + 8
    places = {"/home/user": AS_NOBODY, "/tmp": "", "/mnt/private": ""}
    pids = []
    for number, (folder, user) in enumerate(places.items()):
        (guest.shared / "copy").write_bytes(program[:at] + bytes([number] * 4) + program[at + 4:])
        pids.append(int(guest.run(f"""unshare --mount sh -ec '
            [ {folder} != /mnt/private ] || mount -t tmpfs none /mnt/private
            install -m 755 /mnt/host/copy {folder}/fib
            {user} {folder}/fib 16
            sleep 1; rm {folder}/fib'""").stdout.split()[0]))
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert [snapshot.calls(pid)["fib"] for pid in pids] == [fib_calls(16)] * 3


def test_libraries_that_were_unloaded_and_forked_children_decode(guest, itraced):
    itraced.start()
    pid = int(guest.run("/opt/workloads/gauntlet").stdout)
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert sum(b.symbol == "plugin_leaf" and b.kind == "return" for b in snapshot.of(pid)) == 7
    assert len(snapshot.threads_in("child_main") - {pid}) == 1


@pytest.mark.essential
def test_an_excluded_process_leaves_no_trace_sample_or_code(guest, itraced, fib):
    itraced.start('[privacy]\nexclude = ["comm=threads"]\n')
    output = guest.run("taskset 1 /opt/workloads/threads 10").stdout
    secret = set(thread_owners(output).values())
    after = fib(23, "taskset 1")
    elsewhere = fib(10, "taskset 2")
    snapshot = itraced.snapshot()

    assert "privacy" in loss_reasons(snapshot.manifest)
    assert not [code for code in snapshot.manifest["code"] if code["path"].endswith("/threads")]
    # Without its code perf would show the trace as errors, so look for those too.
    assert snapshot.errors == []
    assert not secret & {branch.tid for branch in snapshot.branches}
    assert not secret & set(map(int, snapshot.script("--no-itrace", "-G", "-F", "tid").split()))
    assert snapshot.calls(elsewhere)["fib"] == fib_calls(10)
    # A neighbour loses at most the 16 KiB up to the next PSB, and a byte holds at most three calls.
    assert snapshot.calls(after)["fib"] >= fib_calls(23) - 3 * 16384 > 0


def test_a_narrowed_snapshot_has_the_trace_of_its_own_cpus_only(itraced, fib):
    itraced.start()
    wanted = fib(12, "taskset 2")
    other = fib(12, "taskset 1")
    by_cpu = itraced.snapshot("--cpus 1")
    assert by_cpu.calls(wanted)["fib"] == fib_calls(12)
    assert {branch.cpu for branch in by_cpu.branches} == {1}
    by_match = itraced.snapshot(f"pid={wanted}")
    assert by_match.calls(wanted)["fib"] == fib_calls(12)
    assert by_match.calls(other)["fib"] == 0


def test_after_copies_pt_at_once(guest, itraced, fib):
    itraced.start()
    before = fib(10)
    guest.run("itracectl snapshot --after 6s >/dev/null 2>&1 &")
    itraced.await_status(lambda status: int(status["counters"].get("ring_copies", 0)) > 0, "a copy")
    after = fib(17)
    snapshot = itraced.await_listed()
    assert snapshot.calls(before)["fib"] == fib_calls(10)
    assert snapshot.calls(after)["fib"] == 0
    assert snapshot.stacks(after)


def test_without_the_pmu_the_other_sources_run(guest, itraced):
    guest.run("rmmod pt_model")
    try:
        status = itraced.start()
    finally:
        guest.run("insmod /opt/pt_model.ko")
    assert source(status, "pt")["state"] == "unavailable" and source(status, "pt")["detail"]
    assert source(status, "sampling")["state"] == "recording"


def test_a_quiet_cpu_keeps_a_trace_whose_psb_is_older_than_every_switch(guest, itraced, fib):
    switches = "UNSTEPPED=1 taskset 2 /opt/workloads/threads 2000 >/dev/null;"
    itraced.start('[pt]\nbuffer_per_cpu = "64K"\n[scheduler]\nbuffer_per_cpu = "64K"\n')
    first = fib(10, f"{switches} taskset 2")
    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert snapshot.calls(first)["fib"] == fib_calls(10)

    # Now the trace begins with a program whose switches are gone. It must go to no other thread.
    second = fib(9, f"{switches} taskset 2")
    snapshot = itraced.snapshot()
    assert snapshot.calls(second)["fib"] == fib_calls(9)
    assert snapshot.errors and all(" pid -1 " in error for error in snapshot.errors)
    assert "lost_records" in loss_reasons(snapshot.manifest)
