pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET GLOBAL libdw libelf zlib)
itrace_library(itrace_symbols
  SOURCES demangle.cc elf_functions.cc elf_module.cc elf_symbols.cc find_function.cc
          function_table.cc source_index.cc text_symbols.cc
  USES itrace_base PkgConfig::LIBDW)
# For the demangler alone: the shared library comes first, so that it supplies all the rest.
target_link_libraries(itrace_symbols PRIVATE "-Wl,-lstdc++,-lsupc++")
