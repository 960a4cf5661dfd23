itrace_folder(USES daemon/loop daemon/rings daemon/state lib/base lib/perf lib/probe lib/snapshot
              LINKS proto_state)
