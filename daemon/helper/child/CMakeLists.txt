itrace_folder(USES lib/base HEADERS daemon/helper)
