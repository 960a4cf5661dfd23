pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)
itrace_library(itrace_config
  SOURCES config.cc program_path.cc setting.cc toml_reader.cc trigger_config.cc
  USES itrace_base itrace_folder)
target_link_libraries(itrace_config PRIVATE PkgConfig::TOML)
