itrace_unit_test(base_test SOURCES base_test.cc USES lib_base)
