itrace_folder(PROGRAM itracectl COLD
  USES client/itracectl/commands client/itracectl/connection client/itracectl/doctor lib/base lib/bucket
  LINKS CLI11::CLI11)
set_source_files_properties(command_line.cc PROPERTIES COMPILE_OPTIONS -g0)
add_dependencies(itracectl itraced-selftest)
