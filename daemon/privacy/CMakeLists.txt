itrace_library(itrace_privacy SOURCES census.cc dump_rule.cc stack_copy.cc
               USES itrace_process itrace_proto_recorder)
