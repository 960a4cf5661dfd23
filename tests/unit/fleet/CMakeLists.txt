itrace_unit_test(fleet_test SOURCES fleet_test.cc USES daemon_courier lib_bucket)
