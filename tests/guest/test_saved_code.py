"""Saving code from inside the unit's sandbox, on Debian's kernel and its overlayfs."""

from vm import service

# Runs until it is killed, at a path that only its own mount namespace has.
CONTAINER = """mkdir -p /srv/image /srv/empty /srv/root; cp /usr/bin/sleep /srv/image/boxed
    echo boxed >>/srv/image/boxed
    unshare -m sh -c 'mount -t overlay overlay -o lowerdir=/srv/image:/srv/empty /srv/root &&
        exec /srv/root/boxed 1000' >/dev/null 2>&1 &
    echo $!"""

# mmap and mincore, since Debian 13 has no fincore(1) by default.
CACHED_BYTES = r"""perl -e '$size = -s STDIN; $pages = "\0" x (($size + 4095) / 4096);
    syscall(27, syscall(9, 0, $size, 1, 2, 0, 0), $size, $pages) == 0 or die $!;
    print 4096 * ($pages =~ tr/\1//)'"""


def await_copy(guest, digest):
    service.wait_for(lambda: digest in guest.run("ls /var/lib/itraced/code").stdout.split(),
                     f"the copy {digest}")


def digest_of(guest, path):
    return guest.run(f"sha256sum {path}").stdout.split()[0]


def test_code_is_saved_from_a_container(guest, itraced):
    itraced.start()
    pid = guest.run(CONTAINER).stdout.strip()
    try:
        await_copy(guest, digest_of(guest, "/srv/image/boxed"))
    finally:
        guest.run(f"kill {pid}; rm -r /srv/image")


def test_code_is_saved_from_hidden_folders_after_its_process_has_gone(guest, itraced):
    places = ["/home/brief", "/tmp/brief"]
    itraced.start()
    itraced.signal("STOP")
    for place in places:
        guest.run(f"""cp /usr/bin/true {place}; echo {place} >>{place}; chown 65534 {place}
            setpriv --reuid 65534 --regid 65534 --clear-groups {place}""")
    itraced.signal("CONT")
    for place in places:
        await_copy(guest, digest_of(guest, place))
        guest.run(f"rm {place}")


def test_copying_a_large_program_leaves_the_page_cache_as_it_was(guest, itraced):
    itraced.start()
    guest.run("""cp /usr/bin/true /srv/large; head -c 48M /dev/urandom >>/srv/large
        chown 65534 /srv/large""")
    digest = digest_of(guest, "/srv/large")
    guest.run("sync /srv/large; dd if=/srv/large iflag=nocache count=0; /srv/large")
    await_copy(guest, digest)
    cached = int(guest.run(f"{CACHED_BYTES} </srv/large").stdout)
    guest.run("rm /srv/large")
    assert cached < 16 << 20
