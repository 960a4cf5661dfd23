"""Stands in for the daemon's request socket, to show what a sender puts on the wire."""

import os
import socket
import struct
from collections import namedtuple

Message = namedtuple("Message", "magic kind pid tid signal reserved start_ns now_ns reason")
LAYOUT = struct.Struct("<4sIiiiIQQ256s")
REQUEST, CRASH = 1, 2


class RequestSocket:
    """Accepts only when asked to, so that until then it is a hung daemon."""

    def __init__(self, path, backlog=8):
        self.environment = {**os.environ, "ITRACE_REQUEST_SOCKET": str(path)}
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(path))
        self.listener.listen(backlog)

    def accept(self, timeout=60):
        """Returns the next message and its open connection."""
        self.listener.settimeout(timeout)
        connection = self.listener.accept()[0]
        message = Message(*LAYOUT.unpack(connection.recv(4096)))
        assert message.magic == b"ITR1"
        return message._replace(reason=message.reason.rstrip(b"\0")), connection

    def drain(self):
        """Returns the messages that wait."""
        messages = []
        while True:
            try:
                message, connection = self.accept(timeout=0)
            except BlockingIOError:
                return messages
            connection.close()
            messages.append(message)
