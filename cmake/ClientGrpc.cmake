# itrace_client_grpc: gRPC as itracectl links it.
#
# Loading gRPC's and Abseil's shared libraries is most of itracectl's start-up, and every moment of
# that overwrites the PT history that the user is asking for. So the client links them statically
# where it can. OpenSSL, and everything in the daemon, stays shared and gets the system's updates.
option(ITRACE_STATIC_CLIENT_GRPC "Link gRPC into itracectl, so that it starts sooner" ON)

add_library(itrace_client_grpc INTERFACE)
if(ITRACE_STATIC_CLIENT_GRPC AND NOT ITRACE_SANITIZE)
  include(CheckCXXSourceCompiles)
  find_library(ABSEIL_BASE absl_base)
  get_filename_component(abseil_folder ${ABSEIL_BASE} DIRECTORY)
  file(GLOB abseil_archives ${abseil_folder}/libabsl_*.a)
  list(JOIN abseil_archives "," abseil_archives)
  set(static_grpc "-Wl,--start-group,-l:libgrpc++.a,-l:libgrpc.a,-l:libgpr.a,-l:libupb.a,\
-l:libaddress_sorting.a,-l:libre2.a,${abseil_archives},--end-group" ssl crypto cares z)
  set(CMAKE_REQUIRED_LIBRARIES ${static_grpc})
  check_cxx_source_compiles("extern \"C\" void grpc_init(); int main() { grpc_init(); }"
                            HAVE_STATIC_GRPC)
  unset(CMAKE_REQUIRED_LIBRARIES)
endif()
if(static_grpc AND HAVE_STATIC_GRPC)
  target_link_libraries(itrace_client_grpc INTERFACE ${static_grpc})
  target_include_directories(itrace_client_grpc SYSTEM INTERFACE ${GRPC_INCLUDE_DIRS})
else()
  target_link_libraries(itrace_client_grpc INTERFACE PkgConfig::GRPC)
endif()
