itrace_unit_test(store_test
  SOURCES code_test.cc config_test.cc disk_limit_test.cc snapshot_test.cc store_test.cc
  USES daemon_code daemon_tables)
# Here it finds itraced-saver in ../bin, as an installed program would.
set_target_properties(store_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(store_test itraced-saver)
