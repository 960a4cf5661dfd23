itrace_unit_test(decode_test SOURCES call_stack_test.cc recording_test.cc USES itrace_decode)
