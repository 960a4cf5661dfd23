itrace_folder(USES daemon/config daemon/loop daemon/store lib/base)
