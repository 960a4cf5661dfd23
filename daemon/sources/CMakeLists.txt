itrace_folder(USES daemon/capture daemon/rings daemon/snapshot lib/perf lib/probe)
