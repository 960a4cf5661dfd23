itrace_unit_test(decode_test SOURCES builder_test.cc call_stack_test.cc recording_test.cc
                 USES lib_pt lib_recording_readers)
