add_executable(itraced-simulate EXCLUDE_FROM_ALL simulate.cc)
target_link_libraries(itraced-simulate PRIVATE daemon_tables)
add_dependencies(itraced-simulate itraced-saver)
