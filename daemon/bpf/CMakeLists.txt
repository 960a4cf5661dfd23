# The program is compiled once, for every kernel, and becomes a list of bytes in the daemon.
set(source ${CMAKE_CURRENT_SOURCE_DIR}/watch.bpf.c)
add_custom_command(OUTPUT watch.bpf.h
  COMMAND ${CLANG} --target=bpf -O2 -g -Wall -Wextra -Wconversion -Werror -I${PROJECT_SOURCE_DIR}
          -isystem /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
          -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. -fdebug-compilation-dir=.
          -c ${source} -o watch.bpf.o
  COMMAND ${CMAKE_COMMAND} -Dinput=watch.bpf.o -Doutput=watch.bpf.h
          -P ${PROJECT_SOURCE_DIR}/cmake/ListBytes.cmake
  DEPENDS ${source} reports.h)

itrace_folder(USES lib/base LINKS PkgConfig::BPF)
target_sources(daemon_bpf PRIVATE watch.bpf.h)
