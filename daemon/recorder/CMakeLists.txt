itrace_library(itrace_recorder SOURCES incidents.cc recorder.cc status.cc USES itrace_trigger)
