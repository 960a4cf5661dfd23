"""The package's scripts, and what the units promise beyond recording."""

import pytest

from vm import image, service

pytestmark = pytest.mark.essential

UNITS = "itraced itraced-keeper itraced.socket"
ALL_STOPPED = f"! systemctl -q is-active {UNITS}"


def test_the_sandbox_keeps_no_file_system_mounted(guest, itraced):
    """ext4 lists a file system under /proc/fs for as long as any namespace has it."""
    places = ["/home/disk", "/tmp/disk", "/srv/disk"]
    image.run_tool("mke2fs", "-q", "-F", "-t", "ext4", guest.shared / "small.img", "2M")
    for number, place in enumerate(places):
        guest.run(f"""mkdir -p {place}; cp /mnt/host/small.img /run/disk{number}.img
            mount -o loop /run/disk{number}.img {place}""")
    assert guest.run("ls /proc/fs/ext4").stdout.count("loop") == len(places)
    itraced.start()
    guest.run(f"umount {' '.join(places)}; rm /run/disk?.img")
    guest.wait_until("! ls /proc/fs/ext4 | grep loop", timeout=30)


def test_no_client_undoes_a_stop(guest, itraced):
    itraced.start()
    guest.run("""(until [ -e /run/stopped ]; do itracectl status || true; done) >/dev/null 2>&1 &
        systemctl stop itraced; touch /run/stopped; wait; rm /run/stopped
        itracectl status && exit 1
        [ $(systemctl show -P ActiveState itraced) = inactive ]""")
    guest.wait_until(ALL_STOPPED)


def test_a_bad_configuration_fails_reload_and_restart_and_keeps_the_rings(guest, itraced):
    before = service.event_ids(itraced.start())
    guest.run(itraced.configuring('[pt]\ncpus = "4000"'))
    assert guest.run("systemctl reload itraced", check=False).returncode != 0
    guest.run(itraced.configuring("no_such_key = 1"))
    assert guest.run("systemctl reload itraced", check=False).returncode != 0
    assert guest.run("systemctl restart itraced", check=False).returncode != 0
    guest.run(itraced.configuring(""))
    guest.wait_until("systemctl -q is-active itraced")
    assert service.event_ids(itraced.status()) == before
    assert "no_such_key" in itraced.reset()


def test_a_function_of_the_configuration_is_resolved_inside_the_sandbox(guest, itraced):
    guest.run("mkdir -p /home/tools; cp /opt/workloads/fib /home/tools")
    itraced.start('[trigger.fib]\non = "function"\nbinary = "/home/tools/fib"\nfunction = "main"\n')
    guest.wait_until("UNSTEPPED=1 /home/tools/fib 1; itracectl info latest")
    assert itraced.snapshots()[0]["trigger"]["name"] == "fib"


def test_removal_keeps_snapshots_and_a_purge_does_not(guest, itraced, package):
    core_pattern = guest.run("cat /proc/sys/kernel/core_pattern").stdout
    itraced.start()
    path = itraced.json("snapshot --last 1ms")["path"]
    assert "flight recorder saved a snapshot" in guest.run(
        "journalctl --dump-catalog 7c1f5a0e9b6d4c38a2e47d90b3f1c6a5").stdout
    try:
        guest.run(f"dpkg --remove itraced; test -d {path}")
        assert guest.run("pidof itraced itraced-keeper", check=False).stdout == ""
        guest.run("dpkg --purge itraced; test ! -e /var/lib/itraced")
    finally:
        guest.install(package)
    guest.run(ALL_STOPPED)
    assert guest.run("cat /proc/sys/kernel/core_pattern").stdout == core_pattern
