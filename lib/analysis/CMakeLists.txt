itrace_folder(
  USES lib/arch/x86 lib/base lib/past lib/pt lib/recording lib/runtimes lib/snapshot lib/symbols
       lib/unwind
  LINKS proto_details proto_history proto_redacted proto_report proto_snapshot)

# The names of system calls, from the kernel's headers.
file(STRINGS /usr/include/${CMAKE_LIBRARY_ARCHITECTURE}/asm/unistd_64.h calls REGEX "^#define __NR_")
list(TRANSFORM calls REPLACE "#define __NR_([a-z0-9_]+) ([0-9]+)" "{\\2, \"\\1\"},\n")
list(JOIN calls "" calls)
file(CONFIGURE OUTPUT system_calls.inc CONTENT "${calls}")
target_include_directories(lib_analysis PRIVATE ${PROJECT_BINARY_DIR})
