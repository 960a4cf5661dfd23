itrace_folder(USES daemon/bpf daemon/loop daemon/privacy daemon/process lib/base)
