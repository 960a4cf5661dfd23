itrace_folder(USES daemon/sources lib/probe)
