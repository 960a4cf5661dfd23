itrace_library(itrace_export
  SOURCES chrome.cc lldb.cc output.cc perfetto.cc text.cc thread_traces.cc timeline.cc
  USES itrace_decode itrace_unwind)
