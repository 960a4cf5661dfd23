itrace_unit_test(daemon_test SOURCES capture_test.cc table_test.cc USES itrace_trigger)
