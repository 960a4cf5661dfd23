# What `show` finds out. Its text is part of itracectl, whose colours and formats it shares.
itrace_library(itrace_show
  SOURCES call_tree.cc diagnosis.cc inquiry.cc missing.cc operand.cc overview.cc report.cc
          schedule.cc timeline.cc
  USES itrace_unwind itrace_proto_report)

set(text page.cc pager.cc phrases.cc report_text.cc sections_text.cc)
target_sources(itracectl PRIVATE ${text})
set_source_files_properties(${text} TARGET_DIRECTORY itracectl PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(itracectl PRIVATE itrace_show)
