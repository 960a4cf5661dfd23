itrace_folder(USES daemon/rings daemon/sources lib/probe)
