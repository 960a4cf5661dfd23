itrace_library(itrace_trigger
  SOURCES connector.cc dispatcher.cc function_triggers.cc notices.cc probes.cc rate.cc
          request_socket.cc
  USES itrace_snapshot_writer itrace_config itrace_proto_recorder)
