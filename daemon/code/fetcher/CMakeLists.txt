itrace_folder(USES daemon/loop daemon/privacy daemon/process lib/base)
