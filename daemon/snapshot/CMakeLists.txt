itrace_library(itrace_snapshot_writer
  SOURCES code_errand.cc code_plan.cc history.cc perf_file.cc pipeline.cc selector.cc sideband.cc
          writer.cc
  USES itrace_privacy)
