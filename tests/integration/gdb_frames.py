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
frames = []
frame = gdb.newest_frame()
# Where it loses its way, gdb goes on with words that are no code.
while frame and any(frame.pc() in span for span in code):
    on_stack = frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME)
    frames.append({"pc": frame.pc(), "name": frame.name(), "on_stack": on_stack})
    frame = frame.older()
print("\nFOUND", json.dumps({"pid": pid, "frames": frames}))
