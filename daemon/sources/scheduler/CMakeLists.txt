itrace_folder(USES daemon/rings daemon/snapshot daemon/sources lib/probe)
