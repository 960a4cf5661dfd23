itrace_unit_test(symbols_test SOURCES symbols_test.cc USES lib_symbols)
itrace_unit_test(show_test SOURCES show_test.cc USES lib_analysis)
