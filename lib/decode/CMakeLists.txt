find_package(nlohmann_json REQUIRED)
find_library(LIBIPT ipt REQUIRED)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)

# The model of a recording, and the readers that fill it in.
itrace_library(itrace_recording
  SOURCES address_space.cc code_file.cc elf_layout.cc filter.cc packet_scanner.cc packet_writer.cc
          recording.cc sample_choice.cc scratch.cc source.cc sources/builder.cc
          sources/bundle_reader.cc
          sources/code_finder.cc sources/perf_fields.cc sources/perf_file.cc sources/perf_reader.cc
          sources/perf_trace.cc sources/snapshot_reader.cc
  USES itrace_base itrace_snapshot itrace_proto_snapshot nlohmann_json::nlohmann_json
       PkgConfig::ZSTD ${LIBIPT})
set_source_files_properties(sources/bundle_reader.cc PROPERTIES COMPILE_OPTIONS "-O1")

# Control flow and call stacks from Intel PT.
itrace_library(itrace_decode
  SOURCES symbol_index.cc pt/call_stack.cc pt/chunk_decoder.cc pt/chunks.cc pt/code_view.cc
          pt/flow.cc pt/instruction_reader.cc pt/landing_pad.cc pt/replay.cc pt/routines.cc
          pt/step_writer.cc
  USES itrace_recording itrace_symbols Threads::Threads)

add_subdirectory(symbols)
add_subdirectory(unwind)
add_subdirectory(export)
