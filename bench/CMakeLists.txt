add_executable(itraced-simulate EXCLUDE_FROM_ALL simulate.cc)
target_link_libraries(itraced-simulate PRIVATE daemon_tables)
add_dependencies(itraced-simulate itraced-saver)

if(BUILD_TESTING)
  find_package(GTest REQUIRED)
  add_executable(itraced-simulate-crash EXCLUDE_FROM_ALL simulate_crash.cc
                                        ../tests/unit/daemon/fake_kernel.cc)
  target_link_libraries(itraced-simulate-crash PRIVATE daemon_recorder GTest::gmock)
endif()
