itrace_folder(USES daemon/bpf daemon/capture daemon/loop daemon/rings daemon/snapshot daemon/sources
                   daemon/sources/waits lib/base lib/perf lib/probe lib/snapshot)
