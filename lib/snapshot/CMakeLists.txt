pkg_check_modules(LIBARCHIVE REQUIRED IMPORTED_TARGET GLOBAL libarchive)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)
# Apart, so that a program can walk folders without loading protobuf.
itrace_library(itrace_folder SOURCES folder.cc USES itrace_base)
itrace_library(itrace_snapshot
  SOURCES archive_reader.cc archive_writer.cc coverage.cc manifest.cc
  USES itrace_folder itrace_proto_snapshot PkgConfig::LIBARCHIVE PkgConfig::ZSTD)
