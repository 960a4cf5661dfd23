itrace_folder(USES daemon/loop daemon/triggers lib/base lib/probe)
