find_package(CLI11 REQUIRED)

add_executable(itracectl main.cc command.cc command_line.cc deputy.cc source.cc)
target_link_libraries(itracectl PRIVATE itrace_base CLI11::CLI11)
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS "-O1;-g0")

# The commands that talk to the daemon.
set(daemon_commands child.cc client.cc client_setup.cc describe.cc download.cc hosts.cc info.cc
    output.cc perf.cc reading.cc recorder.cc since.cc snapshots.cc status.cc triggers.cc)
target_sources(itracectl PRIVATE ${daemon_commands})
set_source_files_properties(${daemon_commands} PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(itracectl PRIVATE itrace_proto_grpc itrace_snapshot itrace_symbols
                                        itrace_tls)

# show
target_sources(itracectl PRIVATE show.cc)
add_subdirectory(show)

# export
target_sources(itracectl PRIVATE export.cc export_target.cc progress.cc)
target_link_libraries(itracectl PRIVATE itrace_export)

# doctor and trigger resolve
itrace_library(itrace_doctor SOURCES doctor_findings.cc doctor_machine.cc USES itrace_snapshot)
set(diagnosis doctor.cc doctor_answers.cc doctor_self_test.cc trigger_resolve.cc)
target_sources(itracectl PRIVATE ${diagnosis})
set_source_files_properties(${diagnosis} PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(itracectl PRIVATE itrace_doctor itrace_proto_doctor itrace_unwind)
add_dependencies(itracectl itraced-selftest)
