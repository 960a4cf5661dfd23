pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
pkg_check_modules(SDBUS REQUIRED IMPORTED_TARGET sdbus-c++>=1.2)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto REQUIRED
  PATHS ${CMAKE_SYSTEM_PREFIX_PATH}
  PATH_SUFFIXES share/grpc-proto
    # Debian 13 has no grpc-proto; this is in golang-google-grpc-dev.
    share/gocode/src/google.golang.org/grpc/debian/missing-sources/grpc/grpc-proto/master)

# The messages of gRPC's standard services, from the package grpc-proto.
add_library(itrace_proto_standard STATIC)
foreach(file grpc/health/v1/health grpc/reflection/v1/reflection)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${file}.pb)
  add_custom_command(
    OUTPUT ${stem}.cc ${stem}.h
    COMMAND protobuf::protoc -I${GRPC_PROTO_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${file}.proto
    DEPENDS ${GRPC_PROTO_DIR}/${file}.proto)
  target_sources(itrace_proto_standard PRIVATE ${stem}.cc)
endforeach()
target_compile_options(itrace_proto_standard PRIVATE -O1 -g0 -w)
target_include_directories(itrace_proto_standard SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(itrace_proto_standard PUBLIC protobuf::libprotobuf)

itrace_library(itrace_api
  SOURCES api.cc audit.cc caller.cc certificates.cc downloads.cc grpc_methods.cc grpc_server.cc
          grpc_standard.cc limits.cc listener.cc local_endpoint.cc metrics.cc remote_endpoint.cc
          service.cc status_code.cc validate.cc watchers.cc
          dbus_authority.cc dbus_connection.cc dbus_endpoint.cc dbus_object.cc dbus_sleep.cc
          dbus_values.cc feeder.cc
  USES itrace_base itrace_config itrace_loop itrace_proto_recorder itrace_proto_standard
       itrace_snapshot itrace_store itrace_tls PkgConfig::GRPC PkgConfig::PROMETHEUS
       PkgConfig::SDBUS)
string(REGEX MATCH "^[0-9]+" sdbus_major ${SDBUS_VERSION})
set_source_files_properties(dbus_connection.cc PROPERTIES
                            COMPILE_DEFINITIONS ITRACE_SDBUS_MAJOR=${sdbus_major})
# Nothing here is on a hot path, so it is built for a quick build.
target_compile_options(itrace_api PRIVATE -O1)
