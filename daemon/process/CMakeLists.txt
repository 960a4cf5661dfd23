itrace_library(itrace_process
  SOURCES checkpoint.cc proc.cc process.cc table.cc tracker.cc tracker_code.cc
  USES itrace_capture itrace_keeper_link)
