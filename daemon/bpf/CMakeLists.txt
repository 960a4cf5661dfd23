# The program is compiled once, for every kernel, and becomes a list of bytes in the daemon.
set(source ${CMAKE_CURRENT_SOURCE_DIR}/dump_watch.bpf.c)
add_custom_command(OUTPUT dump_watch.bpf.h
  COMMAND ${CLANG} --target=bpf -O2 -g -Wall -Wextra -Wconversion -Werror -I${PROJECT_SOURCE_DIR}
          -isystem /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
          -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. -fdebug-compilation-dir=.
          -c ${source} -o dump_watch.bpf.o
  COMMAND ${CMAKE_COMMAND} -Dinput=dump_watch.bpf.o -Doutput=dump_watch.bpf.h
          -P ${PROJECT_SOURCE_DIR}/cmake/ListBytes.cmake
  DEPENDS ${source} dump_report.h)

itrace_folder(USES lib/base LINKS PkgConfig::BPF)
target_sources(daemon_bpf PRIVATE dump_watch.bpf.h)
