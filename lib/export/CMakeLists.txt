itrace_folder(
  USES lib/analysis lib/arch/x86 lib/base lib/past lib/pt lib/recording lib/snapshot lib/symbols lib/unwind
  LINKS nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::ABSEIL proto_pprof proto_snapshot)
set_source_files_properties(lldb.cc PROPERTIES COMPILE_OPTIONS -O1)
itrace_embed(lib_export d3 ${D3})
itrace_embed(lib_export script ${CMAKE_CURRENT_SOURCE_DIR}/html_page.js)
itrace_embed(lib_export style ${CMAKE_CURRENT_SOURCE_DIR}/html_page.css)
