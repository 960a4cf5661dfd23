itrace_library(itrace_store
  SOURCES catalog.cc code_shelf.cc disk_limit.cc draft.cc eviction.cc layout.cc room.cc store.cc
  USES itrace_config itrace_loop itrace_snapshot itrace_proto_recorder)
