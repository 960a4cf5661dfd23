"""Stands in for polkit and logind on a test's private bus, whose address is the argument."""

import json
import os
import sys

import dbus
import dbus.mainloop.glib
import dbus.service
from gi.repository import GLib

AUTHORITY = "org.freedesktop.PolicyKit1.Authority"
MANAGER = "org.freedesktop.login1.Manager"


def report(*words):
    print(json.dumps(words), flush=True)


class Polkit(dbus.service.Object):
    """Allows taking, refuses reading, and never answers about administering."""

    @dbus.service.method(AUTHORITY, "(sa{sv})sa{ss}us", "(bba{ss})",
                         async_callbacks=("answer", "fail"))
    def CheckAuthorization(self, subject, action, details, flags, cancellation, answer, fail):
        report("check", subject[0], subject[1]["name"], action, flags)
        if action != "org.itrace.administer":
            answer((action == "org.itrace.take", False, {}))


class Logind(dbus.service.Object):
    @dbus.service.method(MANAGER, "ssss", "h")
    def Inhibit(self, what, who, why, mode):
        ours, theirs = os.pipe()
        GLib.io_add_watch(ours, GLib.IO_HUP, lambda *_: report("released"))
        report("inhibit", what, mode)
        lock = dbus.types.UnixFd(theirs)
        os.close(theirs)
        return lock

    @dbus.service.method(MANAGER, "b")
    def Announce(self, sleeping):
        self.PrepareForSleep(sleeping)

    @dbus.service.signal(MANAGER, "b")
    def PrepareForSleep(self, sleeping):
        pass


if __name__ == "__main__":
    bus = dbus.bus.BusConnection(sys.argv[1], mainloop=dbus.mainloop.glib.DBusGMainLoop())
    kind, name, path = {
        "polkit": (Polkit, "org.freedesktop.PolicyKit1", "/org/freedesktop/PolicyKit1/Authority"),
        "logind": (Logind, "org.freedesktop.login1", "/org/freedesktop/login1")}[sys.argv[2]]
    service = kind(bus, path)
    bus.request_name(name)
    report("ready")
    GLib.MainLoop().run()
