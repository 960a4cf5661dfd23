configure_file(version.h.in version.h)
itrace_folder(LINKS fmt::fmt PkgConfig::SYSTEMD spdlog::spdlog tl::expected APART log.cc)
target_include_directories(lib_base PUBLIC ${PROJECT_BINARY_DIR})
