itrace_subdirectories(base snapshot decode)
