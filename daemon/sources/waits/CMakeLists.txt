itrace_folder(USES daemon/bpf daemon/config daemon/rings daemon/snapshot daemon/sources lib/base)
