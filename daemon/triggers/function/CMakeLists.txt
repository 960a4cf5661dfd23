itrace_folder(USES daemon/config daemon/loop daemon/triggers lib/base lib/perf lib/probe)
