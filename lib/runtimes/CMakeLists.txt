itrace_folder(USES lib/runtimes/go lib/runtimes/jit lib/runtimes/python lib/runtimes/rust lib/symbols)
