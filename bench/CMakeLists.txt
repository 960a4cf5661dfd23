add_executable(itraced-simulate EXCLUDE_FROM_ALL simulate.cc)
target_link_libraries(itraced-simulate PRIVATE itrace_snapshot_writer itrace_code itrace_store
                                               itrace_snapshot)
add_dependencies(itraced-simulate itraced-saver)
