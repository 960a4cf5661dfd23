"""Subjects in Python. Each mode prints "ready" when it is there."""

import ctypes
import os
import queue
import socket
import sys
import threading
import time


def meet():
    print("ready", flush=True)


def add_up(count):
    total = 0
    for number in range(count):
        total += number * number
    return total


class Cart:
    def __init__(self):
        self.total = add_up(20000)


def prices():
    while True:
        yield Cart().total


def größe(_price):
    return sum(map(add_up, [20000]))


def check_out():
    meet()
    for price in prices():
        größe(price)


def descend(depth, then):
    return descend(depth - 1, then) if depth else then()


def decode_blob():
    return ctypes.string_at(8)


def handle_request():
    return sorted([1], key=lambda _: decode_blob())


def threads():
    lock, ends = threading.Lock(), socket.socketpair()
    lock.acquire()
    for work in (lambda: time.sleep(999), lock.acquire, queue.Queue().get, threading.Event().wait,
                 lambda: ends[0].recv(1)):
        threading.Thread(target=descend, args=(3, work), daemon=True).start()
    meet()
    sys.stdin.read()


def hog():
    ctypes.PyDLL(None).usleep(600000)  # A PyDLL keeps the GIL.


def tick():
    threading.Thread(target=hog).start()
    time.sleep(0.1)
    meet()
    sys.stdin.read()


def forked():
    if os.fork() == 0:
        handle_request()
    print(os.wait()[0], flush=True)


def damage():
    """Makes the caller's code object something else, and dies."""
    ctypes.c_void_p.from_address(id(damaged.__code__) + 8).value = 0x1000
    decode_blob()


def damaged():
    damage()


def secret():
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    check_out()


MODES = {"busy": check_out, "crash": handle_request, "threads": threads, "gil": tick,
         "forked": forked, "damaged": damaged, "secret": secret,
         "deep": lambda: descend(400, decode_blob)}
MODES[sys.argv[1]]()
