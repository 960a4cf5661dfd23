"""hung_mount.py FOLDER PROGRAM PID: runs PROGRAM from a FUSE mount that hangs for PID's children.

Run it in a private mount namespace. It prints "hung" once it has left a request unanswered.
The mount and the program last until its input closes. With the PID "private", the mount does not
hang, but is nobody's alone, as an AppImage's is its user's.
"""

import ctypes
import errno
import os
import select
import stat
import struct
import subprocess
import sys
from pathlib import Path

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, RELEASE = 1, 2, 3, 14, 15, 17, 18
INIT, INTERRUPT, BATCH_FORGET = 26, 36, 42


def attributes(node, content):
    mode = (stat.S_IFDIR if node == 1 else stat.S_IFREG) | 0o755
    return struct.pack("6Q10I", node, len(content), 0, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def answer(opcode, node, body, content):
    """The reply's body, or None for what is not implemented."""
    if opcode == INIT:
        return struct.pack("4I2H2I", 7, 26, 65536, 0, 0, 0, 4096, 1).ljust(64, b"\0")
    if opcode == LOOKUP:
        return struct.pack("4Q2I", 2, 0, 60, 60, 0, 0) + attributes(2, content)
    if opcode == GETATTR:
        return struct.pack("Q2I", 60, 0, 0) + attributes(node, content)
    if opcode == READ:
        _, offset, size = struct.unpack_from("2QI", body)
        return content[offset:offset + size]
    return {OPEN: bytes(16), STATFS: bytes(80), RELEASE: b""}.get(opcode)


def parent_of(pid):
    try:
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    except OSError:
        return 0


def main(folder, program, victim):
    content = Path(program).read_bytes()
    fuse = os.open("/dev/fuse", os.O_RDWR)
    user = 65534 if victim == "private" else 0
    options = f"fd={fuse},rootmode=40000,user_id={user},group_id={user}".encode()
    options += b"" if user else b",allow_other"
    if ctypes.CDLL(None).mount(b"hung", folder.encode(), b"fuse", 0, options) != 0:
        sys.exit("cannot mount")
    # Through a shell, since we must be serving by the time the program is loaded.
    child = subprocess.Popen(["sh", "-c", 'exec "$0" 100000', f"{folder}/stuck"],
                             user=user, group=user)
    while sys.stdin not in select.select([fuse, sys.stdin], [], [])[0]:
        request = os.read(fuse, 1 << 18)
        _, opcode, unique, node, _, _, pid = struct.unpack_from("2I2Q3I", request)
        if opcode == OPEN and str(parent_of(pid)) == victim:
            os.write(1, b"hung\n")
        elif opcode not in (FORGET, BATCH_FORGET, INTERRUPT):
            body = answer(opcode, node, request[40:], content)
            error = -errno.ENOSYS if body is None else 0
            body = body or b""
            os.write(fuse, struct.pack("IiQ", 16 + len(body), error, unique) + body)
    child.kill()
    os.close(fuse)
    child.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
