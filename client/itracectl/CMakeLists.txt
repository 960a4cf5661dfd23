find_package(CLI11 REQUIRED)

add_executable(itracectl main.cc command.cc command_line.cc source.cc)
target_link_libraries(itracectl PRIVATE itrace_base CLI11::CLI11)
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS "-O1;-g0")

# The commands that talk to the daemon.

# show

# export
target_sources(itracectl PRIVATE export.cc export_target.cc progress.cc)
target_link_libraries(itracectl PRIVATE itrace_export)

# doctor and trigger resolve
