# libFuzzer targets. They need clang, and a build tree of their own: see ./run.
if(NOT ITRACE_SANITIZE MATCHES "fuzzer-no-link")
  return()
endif()

foreach(reader perf_data bundle archive)
  add_executable(fuzz_${reader} ${reader}.cc)
  target_link_libraries(fuzz_${reader} PRIVATE lib_pt lib_recording_readers)
  target_link_options(fuzz_${reader} PRIVATE -fsanitize=fuzzer)
endforeach()
