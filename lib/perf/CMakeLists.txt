itrace_folder(USES lib/base LINKS PkgConfig::ZSTD)
