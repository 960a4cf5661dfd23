itrace_folder(
  USES daemon/bpf daemon/config daemon/loop daemon/state lib/base lib/perf lib/probe lib/snapshot
  LINKS proto_snapshot proto_state)
