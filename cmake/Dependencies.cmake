# What the product is built on. scripts/install-deps names the Debian packages.

find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(tl-expected REQUIRED)

pkg_check_modules(ABSEIL REQUIRED IMPORTED_TARGET absl_strings)
pkg_check_modules(BPF REQUIRED IMPORTED_TARGET libbpf)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl>=7.87)
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(INIH REQUIRED IMPORTED_TARGET inih)
pkg_check_modules(JEMALLOC REQUIRED IMPORTED_TARGET jemalloc)
pkg_check_modules(LIBARCHIVE REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET libdw libelf zlib)
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
pkg_check_modules(PUGIXML REQUIRED IMPORTED_TARGET pugixml)
pkg_check_modules(SDBUS REQUIRED IMPORTED_TARGET sdbus-c++>=1.2)
pkg_check_modules(SECCOMP REQUIRED IMPORTED_TARGET libseccomp)
pkg_check_modules(SYSTEMD REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(TOML REQUIRED IMPORTED_TARGET tomlplusplus)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET libzstd)

find_library(LIBIBERTY iberty REQUIRED)
find_library(LIBIPT ipt REQUIRED)
find_library(LIBZYDIS Zydis REQUIRED)
find_file(D3 d3.min.js REQUIRED PATHS ${CMAKE_SYSTEM_PREFIX_PATH} PATH_SUFFIXES share/nodejs/d3/dist)
find_path(BOOST_ASIO_INCLUDE boost/asio.hpp REQUIRED)
find_program(CLANG clang REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto REQUIRED
  PATHS ${CMAKE_SYSTEM_PREFIX_PATH}
  PATH_SUFFIXES share/grpc-proto
    # Debian 13 has no grpc-proto; this is in golang-google-grpc-dev.
    share/gocode/src/google.golang.org/grpc/debian/missing-sources/grpc/grpc-proto/master)
