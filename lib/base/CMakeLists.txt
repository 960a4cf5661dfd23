configure_file(version.h.in version.h)
itrace_library(itrace_base
  SOURCES cgroup.cc error.cc fd.cc fd_message.cc input_file.cc log.cc mapping.cc match.cc
          match_term.cc text.cc units.cc unix_address.cc
  USES fmt::fmt tl::expected spdlog::spdlog PkgConfig::SYSTEMD)
target_include_directories(itrace_base PUBLIC ${PROJECT_BINARY_DIR})
