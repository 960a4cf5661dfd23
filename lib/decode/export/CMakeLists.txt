itrace_library(itrace_export
  SOURCES chrome.cc lldb.cc output.cc perfetto.cc text.cc timeline.cc
  USES itrace_decode itrace_unwind)
