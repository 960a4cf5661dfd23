itrace_folder(
  USES lib/analysis lib/arch/x86 lib/base lib/past lib/pt lib/recording lib/snapshot lib/symbols lib/unwind
  LINKS nlohmann_json::nlohmann_json proto_snapshot)
set_source_files_properties(lldb.cc PROPERTIES COMPILE_OPTIONS -O1)
