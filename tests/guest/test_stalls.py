"""Stalls that need cgroups and disks of their own, from the installed package."""

import re

import pytest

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
