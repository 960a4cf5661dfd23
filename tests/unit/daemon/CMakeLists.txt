itrace_unit_test(daemon_test SOURCES anchor_test.cc capture_test.cc descriptions_test.cc fake_kernel.cc
                                     oom_test.cc order_test.cc stop_test.cc table_test.cc
                 USES daemon_recorder)
# Here it finds itraced-saver in ../bin, as an installed program would.
set_target_properties(daemon_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(daemon_test itraced-saver)
