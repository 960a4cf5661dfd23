add_executable(itraced arguments.cc main.cc)
target_link_libraries(itraced PRIVATE itrace_recorder itrace_api itrace_code itrace_store
                                      itrace_snapshot PkgConfig::SYSTEMD)
add_dependencies(itraced itraced-keeper itraced-saver)
