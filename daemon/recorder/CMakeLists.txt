itrace_library(itrace_recorder SOURCES commands.cc incidents.cc recorder.cc status.cc
               USES itrace_bpf itrace_trigger)
