itrace_folder(USES daemon/config daemon/sources lib/probe)
