itrace_folder(USES lib/base LINKS PkgConfig::LIBARCHIVE PkgConfig::ZSTD proto_snapshot)
