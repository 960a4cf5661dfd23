"""Stalls on the guest's older kernel, some with cgroups and disks of their own."""

import re

import pytest

from vm import image
from vm.service import wait_for


def first_lines(itraced, *arguments):
    text = itraced.ctl(" ".join(["show", *map(str, arguments)])).stdout
    print(text)
    return text.splitlines()[:2]


@pytest.fixture
def slow_disk(guest):
    """Mounted on /mnt/slow."""
    device = guest.run("""truncate -s 32M /tmp/slow; mke2fs -qt ext4 /tmp/slow; mkdir -p /mnt/slow
                          mount -o loop /tmp/slow /mnt/slow; findmnt -no SOURCE /mnt/slow""")
    yield device.stdout.strip()
    guest.run("fsfreeze -u /mnt/slow || true; systemctl stop victim || true")
    guest.wait_until("umount /mnt/slow")
    guest.run("rm /tmp/slow; systemctl reset-failed")


@pytest.mark.essential
def test_sqlite_waits_for_a_throttled_disk_and_that_survives_a_kill(guest, itraced, slow_disk):
    itraced.start()
    guest.run(f"systemd-run -q --wait -u victim -p 'IOWriteIOPSMax={slow_disk} 2' "
              "sqlite3 /mnt/slow/app.db 'create table t(n); insert into t values (1)'")
    guest.run("systemctl kill -s KILL itraced; sleep 1; systemctl start itraced")
    snapshot = itraced.json("snapshot")["id"]
    assert re.match(r"sqlite3 \d+ waited .* for the disk in f(data)?sync, on the file app\.db",
                    first_lines(itraced, snapshot, "comm=sqlite3")[1])


@pytest.mark.essential
def test_a_service_is_throttled_and_its_pressure_fires(guest, itraced):
    itraced.start('[trigger.pressure]\nresource = "cpu"\nthreshold = "50%"\nlonger_than = "3s"\n'
                  'match = ["unit=victim.service"]\n')
    guest.run("systemd-run -q -u victim -p CPUQuota=10% sh -c 'while :; do :; done'")
    try:
        (snapshot, *_) = wait_for(lambda: itraced.json("list").get("snapshots"), "the snapshot")
    finally:
        guest.run("systemctl stop victim")
    first, second = first_lines(itraced, snapshot["id"])
    assert first.startswith("The cgroup /system.slice/victim.service was short of cpu for ")
    assert re.match(r"sh \d+ was throttled for .* by its cgroup's CPU limit", second)


def test_a_task_that_is_stuck_on_a_disk_fires_by_default(guest, itraced, slow_disk):
    itraced.start()
    guest.run("touch /mnt/slow/log; fsfreeze -f /mnt/slow")
    guest.run("systemd-run -q -u victim dd if=/dev/zero of=/mnt/slow/log count=1")
    (snapshot,) = wait_for(lambda: itraced.json("list").get("snapshots"), "the snapshot")
    first, second = first_lines(itraced, snapshot["id"])
    assert re.match(r"dd \(pid \d+\) has been stuck in the kernel for 3\d\.\d s", first)
    frames = itraced.json(f"show --full {snapshot['id']}")["stack"]["frames"]
    assert second.startswith("dd ") and "mnt_want_write" in [frame["function"] for frame in frames]


def path_in(itraced, snapshot, match):
    """Each link's thread, with the functions of its stack."""
    first_lines(itraced, snapshot, match)
    links = [link["activity"] for link in itraced.json(f"show {snapshot} {match}")["critical_path"]]
    return [(link["thread"]["name"], {frame["function"] for frame in link["stack"]["frames"]})
            for link in links]


def test_paths_through_mutexes_pipes_and_sockets_and_deadlocks(guest, itraced, tmp_path):
    source = image.GUEST_DIR.parent / "integration" / "programs" / "stalls.cc"
    image.run_tool("g++", "-O2", "-g", "-pthread", source, "-o", tmp_path / "stalls")
    program = guest.put(tmp_path / "stalls")

    def after(how):
        return guest.run(f"""cd /tmp; cp {program} stalls-{how}; coproc ./stalls-{how} {how}
            read -r -u ${{COPROC[0]}}; itracectl snapshot exe=/tmp/stalls-{how}
            pkill -f ^./stalls-{how}; wait || true; rm -f stalls-{how} a b""").stdout.strip()

    itraced.start()
    (_, waiter), (holder, its) = path_in(itraced, after("mutex"), "comm=request")
    assert "look_up" in waiter and holder == "holder" and "slow_backend" in its
    for how in "condition", "pipe", "unix", "tcp":
        _, (holder, its) = path_in(itraced, after(how), "comm=request")
        assert holder == "holder" and "crunch" in its
    for how in "deadlock", "files":
        assert first_lines(itraced, after(how))[1].startswith("Deadlock: ")


def test_a_client_of_redis_waits_for_a_slow_command(guest, itraced):
    itraced.start()
    # Debian's server is the same program as its tools.
    guest.run("""cp /usr/bin/redis-check-rdb /tmp/redis-server
        systemd-run -q -u victim /tmp/redis-server --save '' --enable-debug-command yes""")
    try:
        guest.wait_until("redis-cli debug populate 20000 a-rather-long-prefix")
        for slow, cause in [("debug sleep 6", "debugCommand"),
                            (f"keys '*[{'z' * 1000}]'", "keysCommand")]:
            pid, snapshot = guest.run(f"""redis-cli {slow} >/dev/null & sleep 1.5
                redis-cli get x >/dev/null & echo $!; wait; itracectl snapshot""").stdout.split()
            (client, _), (server, its) = path_in(itraced, snapshot, f"pid={pid}")
            assert (client, server) == ("redis-cli", "redis-server") and cause in its
    finally:
        guest.run("systemctl stop victim; rm /tmp/redis-server")


def test_a_query_waits_behind_a_row_lock(guest, itraced):
    itraced.start()
    cluster = "pg_ctlcluster $(ls /etc/postgresql) main"
    guest.run(f"{cluster} start")
    try:
        pid, snapshot = guest.run("""cd /
            psql=(setpriv --reuid postgres /usr/lib/postgresql/*/bin/psql -Xq -c)
            "${psql[@]}" 'create table t as select 1 n'
            "${psql[@]}" 'update t set n = 2; select pg_sleep(12)' >/dev/null &
            until "${psql[@]}" 'table pg_stat_activity' | grep PgSleep >/dev/null; do :; done
            "${psql[@]}" 'update t set n = 3' & echo $!; wait
            itracectl snapshot; "${psql[@]}" 'drop table t'""").stdout.split()
    finally:
        guest.run(f"{cluster} stop")
    (client, _), (_, backend), (_, holder) = path_in(itraced, snapshot, f"pid={pid}")
    assert client == "psql" and "XactLockTableWait" in backend and "pg_sleep" in holder
