itrace_folder(USES daemon/bpf daemon/loop daemon/triggers)
