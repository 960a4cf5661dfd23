"""Run by gdb: lets its program die, and prints the frames that it finds in the core."""

import json

import gdb

gdb.execute("handle SIGUSR1 nostop noprint pass")
gdb.execute("run")
pid = gdb.selected_inferior().pid
with open(f"/proc/{pid}/maps") as maps:
    code = [range(*(int(end, 16) for end in line.split()[0].split("-")))
            for line in maps if "x" in line.split()[1]]
gdb.execute("generate-core-file core")
gdb.execute("continue")
gdb.execute("core-file core")


def is_signal_return(frame):
    return frame.type() == gdb.SIGTRAMP_FRAME or gdb.selected_inferior().read_memory(
        frame.pc(), 9).tobytes() == b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05"


def follows_a_call(frame):
    before = (frame.architecture().disassemble(frame.pc() - size)[0] for size in range(2, 8))
    return any("call" in each["asm"] and each["addr"] + each["length"] == frame.pc()
               for each in before)


def is_real(frame):
    """Where it loses its way, gdb goes on with words that are no code, or point to functions."""
    if not any(frame.pc() in span for span in code):
        return False
    newer = frame.newer()
    returned_to = newer and newer.type() == frame.type() == gdb.NORMAL_FRAME
    return (not returned_to or is_signal_return(frame) or is_signal_return(newer)
            or follows_a_call(frame))


frames = []
frame = gdb.newest_frame()
while frame and is_real(frame):
    on_stack = frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME)
    frames.append({"pc": frame.pc(), "name": frame.name(), "on_stack": on_stack})
    frame = frame.older()
print("\nFOUND", json.dumps({"pid": pid, "frames": frames}))
