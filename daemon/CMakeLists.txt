itrace_subdirectories(loop config store code keeper capture process snapshot trigger recorder api main)
