itrace_declare(client/libitrace)
add_executable(itrace-crash-hook main.c)
target_link_libraries(itrace-crash-hook PRIVATE itrace_sender)
target_compile_definitions(itrace-crash-hook PRIVATE ITRACE_VERSION="${PROJECT_VERSION}")
