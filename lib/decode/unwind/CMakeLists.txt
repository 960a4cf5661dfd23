itrace_library(itrace_unwind
  SOURCES folded.cc machine_state.cc unwinder.cc
  USES itrace_decode itrace_symbols)
