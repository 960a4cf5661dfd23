itrace_folder(
  USES daemon/capture daemon/config daemon/rings daemon/snapshot daemon/sources lib/perf lib/probe
  LINKS ${LIBIPT})
