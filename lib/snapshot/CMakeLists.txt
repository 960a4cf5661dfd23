itrace_folder(USES lib/base LINKS OpenSSL::Crypto PkgConfig::LIBARCHIVE PkgConfig::ZSTD proto_snapshot)
