# libFuzzer targets. They need clang, and a build tree of their own: see ./run.
if(NOT ITRACE_SANITIZE MATCHES "fuzzer-no-link")
  return()
endif()

function(fuzz_target name)
  add_executable(fuzz_${name} ${name}.cc)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endfunction()

foreach(reader perf_data bundle archive packets)
  fuzz_target(${reader} lib_pt lib_recording_readers)
endforeach()
fuzz_target(gdb_protocol lib_debugger lib_recording_readers)
fuzz_target(go_table lib_runtimes_go)
fuzz_target(jit_log lib_runtimes_jit)
fuzz_target(python_lines lib_runtimes_python)
