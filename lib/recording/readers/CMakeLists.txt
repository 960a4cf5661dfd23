itrace_folder(
  USES lib/base lib/perf lib/recording lib/snapshot
  LINKS nlohmann_json::nlohmann_json proto_details proto_history proto_redacted proto_snapshot)
set_source_files_properties(bundle_reader.cc PROPERTIES COMPILE_OPTIONS -O1)
