itrace_folder(USES daemon/triggers)
