"""History outlives the daemon, the keeper, restarts and upgrades."""

import json
import os
import re
import time

import pytest

from vm.service import PT_EVENTS, event_ids, loss_reasons, source
from vm.workloads import fib_calls

QUICK = bool(os.environ.get("ITRACE_GUEST_QUICK"))
SOURCES = ("pt", "sampling", "scheduler", "waits", "runtimes")


def sized(size):
    rings = "".join(f"[{name}]\nbuffer_per_cpu = {size}\n" for name in SOURCES)
    return 'memory_limit = "70%"\n' + rings.replace("[sampling]\n",
                                                    '[sampling]\nstacks = "frame-pointer"\n')


def ring_sizes(status):
    return {int(ring["size_bytes"]) for entry in status["sources"] for ring in entry["rings"]}


@pytest.mark.essential
def test_one_snapshot_decodes_what_ran_before_and_during_an_outage(guest, itraced, fib):
    before = itraced.start('[sampling]\nfrequency = 99\nbuffer_per_cpu = "16M"\n')
    first = fib(15)
    itraced.kill()
    second = int(guest.run("/opt/workloads/gauntlet").stdout)
    third = fib(16)
    after = itraced.revive()
    assert after["adopted"] and after["pid"] != before["pid"]
    assert event_ids(after) == event_ids(before)

    snapshot = itraced.snapshot()
    assert snapshot.errors == []
    assert snapshot.calls(first)["fib"] == 1973
    assert snapshot.calls(second)["after_fork"] == 1
    assert snapshot.calls(third)["fib"] == fib_calls(16)
    for pid in (first, third):
        assert any("fib" in stack and "main" in stack for stack in snapshot.stacks(pid))


@pytest.mark.essential
def test_rings_of_every_size_are_adopted_and_saved_before_they_are_resized(guest, itraced, fib):
    fixed = 256 << 10
    itraced.start(sized(fixed))
    for size in (4096 << shift for shift in range(0, 15, 7 if QUICK else 1)):
        guest.run(f"{itraced.configuring(sized(size))}; kill -HUP $(pidof itraced)")
        itraced.await_status(lambda status: ring_sizes(status) == {size}, f"rings of {size} bytes")
        itraced.kill()
        guest.run(itraced.configuring(sized(fixed)))
        marker = fib(7, "taskset 2")
        status = itraced.revive()
        assert status["adopted"] and ring_sizes(status) == {fixed}

        if size == fixed:
            assert itraced.snapshots(f"pid={marker}") == []
            snapshot = itraced.snapshot()
        else:
            snapshot = itraced.await_listed(f"pid={marker}")
            assert snapshot.trigger["kind"] == "reconfigure"
        assert snapshot.errors == [], size
        assert snapshot.calls(marker)["fib"] == fib_calls(7), size
        assert int(snapshot.coverage("sampling", 1)["records"]) > 0
        assert int(snapshot.coverage("scheduler", 1)["records"]) > 0


def test_the_daemon_hands_its_rings_to_a_new_keeper(itraced, fib):
    before = itraced.start()
    marker = fib(10)
    itraced.signal("KILL", "itraced-keeper")
    itraced.await_status(lambda now: now.get("keeper_pid", 0) not in (0, before["keeper_pid"]),
                         "a new keeper")
    itraced.kill()
    assert event_ids(itraced.revive()) == event_ids(before)
    assert itraced.snapshot().calls(marker)["fib"] == fib_calls(10)


def test_recording_starts_afresh_and_says_so_when_both_die(itraced, fib):
    before = itraced.start()
    itraced.kill()
    itraced.signal("KILL", "itraced-keeper")
    after = itraced.revive()
    assert not after.get("adopted")
    assert not set(event_ids(after).values()) & set(event_ids(before).values())
    assert "fresh_start" in loss_reasons(after)
    marker = fib(10)
    assert itraced.snapshot().calls(marker)["fib"] == fib_calls(10)


@pytest.mark.parametrize("action", ["restart", "upgrade"])
def test_history_survives(guest, itraced, package, fib, action):
    before = itraced.start()
    marker = fib(10)
    if action == "restart":
        guest.run("systemctl restart itraced")
    else:
        guest.install(package)
    after = itraced.status()
    assert after["pid"] != before["pid"]
    assert event_ids(after) == event_ids(before)
    assert itraced.snapshot().calls(marker)["fib"] == fib_calls(10)


def test_a_reload_replaces_only_the_rings_that_it_affects(guest, itraced, fib):
    config = 'memory_limit = "20%"\n[sampling]\nbuffer_per_cpu = "{}"\n'
    before = event_ids(itraced.start(config.format("1M")))
    marker = fib(10)

    refused = guest.run(f"{itraced.configuring(config.format('3 apples'))}; "
                        "systemctl reload itraced", check=False)
    assert refused.returncode != 0
    assert event_ids(itraced.status()) == before

    guest.run(f"{itraced.configuring(config.format('2M'))}; systemctl reload itraced")
    after = event_ids(itraced.await_status(
        lambda status: int(source(status, "sampling")["buffer_per_cpu"]) == 2 << 20, "the reload"))
    assert {name for name, cpu in before if after[name, cpu] != before[name, cpu]} == {"sampling"}
    assert itraced.snapshot().calls(marker)["fib"] == fib_calls(10)


# Run in the guest with a seed and a number of kills. Prints each marker's pid and the status after
# each kill, as JSON. About one kill in three comes while a snapshot is being taken.
KILLS = """RANDOM=%d
status=$(itracectl --json status)
field() { [[ $status =~ \\"$1\\":\\ *([0-9]+) ]] && echo "${BASH_REMATCH[1]}" || echo 0; }
for _ in {1..%d}; do
  marker=$(/opt/workloads/fib 5)
  if ((RANDOM %% 2)); then role=pid; else role=keeper_pid; fi
  victim=$(field $role)
  if ((RANDOM %% 3 == 0)); then
    itracectl snapshot --last 1s >/dev/null 2>&1 &
    for _ in {1..100}; do [ -e /proc/$! ] && ! grep -qs socket <(ls -l /proc/$!/fd) || break; done
  fi
  sleep 0.$((RANDOM %% 3))$((RANDOM %% 10))
  kill -9 "$victim"
  wait
  until status=$(itracectl --json status 2>/dev/null) &&
    [ "$(field $role)" != "$victim" ] && [ "$(field keeper_pid)" != 0 ]; do :; done
  echo "{\\"marker\\": ${marker%% *}, \\"status\\": $status},"
done
"""


def held_by_both(guest):
    """Counts the perf descriptors and mappings of both, and all of the keeper's descriptors."""
    return guest.run(f"""cat {PT_EVENTS}
        for unit in itraced itraced-keeper; do
          cd /proc/$(systemctl show -P MainPID $unit)
          # ls fails if some other descriptor is closed meanwhile.
          grep -c -e perf_event -e memfd:itrace <(ls -l fd); grep -c perf_event maps
        done
        ls fd | wc -l""").stdout.split()


@pytest.mark.parametrize("batches", [[13, 12] * (1 if QUICK else 8)], ids=lambda n: str(sum(n)))
@pytest.mark.essential
def test_random_kills_lose_and_leak_nothing(guest, itraced, batches):
    guest.run("""for unit in itraced itraced-keeper; do
          mkdir -p /run/systemd/system/$unit.service.d
          printf '[Service]\\nRestartSec=0\\n' >/run/systemd/system/$unit.service.d/test.conf
        done
        systemctl daemon-reload""")
    # Each kill costs up to 200 KB of switch records, without which a marker has no thread. PT's own
    # 4 MiB must span a batch: under emulation the scheduler's are too late to say whose a trace is.
    before = itraced.start('[sampling]\nbuffer_per_cpu = "256K"\n[pt]\nbuffer_per_cpu = "16M"\n'
                           '[scheduler]\nbuffer_per_cpu = "8M"\n')
    held = held_by_both(guest)

    checked_until = 0
    for batch, size in enumerate(batches):
        began = time.monotonic()
        output = guest.run(KILLS % (batch, size), timeout=900).stdout
        kills = json.loads(f"[{output.rstrip().rstrip(',')}]")
        assert [event_ids(kill["status"]) for kill in kills] == [event_ids(before)] * size
        snapshot = itraced.snapshot(f"--last {round(time.monotonic() - began) + 15}s")
        # The trace begins at a PSB, which may lie in a batch that has been checked already.
        assert [error for error in snapshot.errors
                if not 0 < float(re.search(r" time (\S+)", error)[1]) <= checked_until] == []
        checked_until = int(snapshot.manifest["clock"]["perf_ns"]) / 1e9
        assert [snapshot.calls(kill["marker"])["fib"] for kill in kills] == [fib_calls(5)] * size

    assert held_by_both(guest) == held
    listed = itraced.snapshots()
    assert len(listed) > len(batches)
    assert not [entry["id"] for entry in listed if entry.get("damaged")]
    stored = itraced.fetch_all()
    assert {snapshot.folder.name for snapshot in stored} == {entry["id"] for entry in listed}
    for snapshot in stored:
        assert snapshot.data.stat().st_size == int(snapshot.manifest["perf_data_bytes"])
        assert all((snapshot.folder / code["file"]).is_file() for code in snapshot.manifest["code"])
        assert "PERF_RECORD_SWITCH" in snapshot.script("--no-itrace", "--show-switch-events", "-G")

    # With no right to lock memory, perf's default rings fit only if root is charged for no page.
    guest.run(f"""systemctl stop itraced
        until [ $(cat {PT_EVENTS}) = 0 ] && ! pidof itraced-keeper; do sleep 0.1; done
        prlimit --memlock=0 setpriv --bounding-set=-ipc_lock \\
          perf record -q -B -N --no-bpf-event -m 128 -e cpu-clock -o /tmp/perf.data true""")
