itrace_folder(USES daemon/bpf daemon/loop daemon/rings daemon/snapshot lib/base lib/perf lib/probe
                   lib/snapshot)
