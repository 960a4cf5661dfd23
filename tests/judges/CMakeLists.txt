# Programs that hold our results against an independent truth. The tests and benchmarks run them.
add_executable(judge-decoder decoder.cc)
target_link_libraries(judge-decoder PRIVATE lib_pt lib_recording_readers)
add_executable(judge-values values.cc)
target_link_libraries(judge-values PRIVATE lib_past)
set_target_properties(judge-decoder judge-values
                      PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
