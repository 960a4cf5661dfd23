add_executable(itraced-keeper main.cc protocol.cc)
target_link_libraries(itraced-keeper PRIVATE itrace_base)

itrace_library(itrace_keeper_link SOURCES link.cc protocol.cc state_file.cc USES itrace_loop)
