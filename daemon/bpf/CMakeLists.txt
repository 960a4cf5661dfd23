# Each program is compiled once, for every kernel, and becomes a list of bytes in the daemon.
itrace_folder(USES lib/base LINKS PkgConfig::BPF)
file(GLOB headers CONFIGURE_DEPENDS *.bpf.h)
foreach(name watch death waits execs exits samples)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/${name}.bpf.c)
  add_custom_command(OUTPUT ${name}.bpf.o
    COMMAND ${CLANG} --target=bpf -mcpu=v3 -O2 -g -Wall -Wextra -Wconversion -Werror
            -I${PROJECT_SOURCE_DIR} -isystem /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
            -fdebug-prefix-map=${PROJECT_SOURCE_DIR}=. -fdebug-compilation-dir=.
            -c ${source} -o ${name}.bpf.o
    DEPENDS ${source} ${headers} exec_rings.h reports.h last_records.h runtime_records.h
            wait_records.h)
  itrace_embed(daemon_bpf ${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.bpf.o)
endforeach()
