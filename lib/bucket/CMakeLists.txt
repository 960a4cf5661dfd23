itrace_folder(COLD
  USES lib/base lib/http lib/snapshot
  LINKS OpenSSL::Crypto PkgConfig::ABSEIL PkgConfig::INIH PkgConfig::PUGIXML PkgConfig::ZSTD proto_fleet
  APART address.cc)
