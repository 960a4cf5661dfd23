itrace_unit_test(symbols_test SOURCES symbols_test.cc USES lib_symbols)
itrace_unit_test(show_test SOURCES show_test.cc USES lib_analysis)
itrace_unit_test(runtimes_test SOURCES runtimes_test.cc USES lib_runtimes_jit lib_runtimes_python)
