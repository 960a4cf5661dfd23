itrace_library(itrace_process
  SOURCES checkpoint.cc dump_reports.cc proc.cc process.cc regions.cc table.cc tracker.cc tracker_code.cc
  USES itrace_capture itrace_keeper_link)
