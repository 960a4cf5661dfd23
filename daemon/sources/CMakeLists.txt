itrace_folder(USES daemon/capture daemon/snapshot lib/perf lib/probe)
