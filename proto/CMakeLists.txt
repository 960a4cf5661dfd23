find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
include(${PROJECT_SOURCE_DIR}/cmake/ClientGrpc.cmake)

# itrace_proto(NAME [GRPC] FILES path/under/proto ... [USES target ...])
function(itrace_proto name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GRPC" "" "FILES;USES")
  set(out ${PROJECT_BINARY_DIR}/proto)
  set(sources "")
  foreach(file IN LISTS arg_FILES)
    if(arg_GRPC)
      set(stem ${out}/${file}.grpc.pb)
      set(flags --grpc_out=${out} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
    else()
      set(stem ${out}/${file}.pb)
      set(flags --cpp_out=${out})
    endif()
    add_custom_command(
      OUTPUT ${stem}.cc ${stem}.h
      COMMAND protobuf::protoc -I${PROJECT_SOURCE_DIR}/proto ${flags} ${file}.proto
      DEPENDS ${PROJECT_SOURCE_DIR}/proto/${file}.proto)
    list(APPEND sources ${stem}.cc)
  endforeach()
  add_library(${name} STATIC ${sources})
  target_compile_options(${name} PRIVATE -O1 -g0 -w)
  target_include_directories(${name} SYSTEM PUBLIC ${out})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf ${arg_USES})
endfunction()

itrace_proto(itrace_proto_doctor FILES itrace/v1/doctor)
itrace_proto(itrace_proto_snapshot FILES itrace/v1/snapshot)
itrace_proto(itrace_proto_recorder FILES itrace/v1/recorder USES itrace_proto_snapshot)
itrace_proto(itrace_proto_report FILES itrace/v1/report USES itrace_proto_snapshot)
itrace_proto(itrace_proto_grpc GRPC FILES itrace/v1/recorder
             USES itrace_proto_recorder itrace_client_grpc)

itrace_proto(itrace_proto_state FILES itrace/state/state USES itrace_proto_snapshot)
