itrace_folder(USES daemon/bpf daemon/rings daemon/snapshot daemon/sources)
