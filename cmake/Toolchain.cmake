# Compiler settings for the whole tree.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The default is optimised, with line tables only: full debug information doubles the build time.
if(NOT CMAKE_BUILD_TYPE)
  add_compile_options(-O2 -g1)
endif()
add_compile_options(-Wall -Wextra -Wconversion -Werror -fstack-protector-strong)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(LINKER:--as-needed LINKER:-z,relro)

set(ITRACE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")
if(ITRACE_SANITIZE)
  add_compile_options(-O1 -fsanitize=${ITRACE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer
                      # GCC's flow analysis gives false alarms on instrumented code.
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${ITRACE_SANITIZE})
  if(ITRACE_SANITIZE MATCHES thread)
    # Protobuf's headers would give maps another layout than the system's library has. libstdc++
    # must still know: TSan takes its fast release of a shared_ptr for a race.
    add_compile_options(-U__SANITIZE_THREAD__ -D_GLIBCXX_TSAN=1)
  endif()
  if(NOT ITRACE_SANITIZE MATCHES fuzzer)
    if(ITRACE_SANITIZE MATCHES undefined)
      # This check probes memory through a pipe, which the analyst's sandbox forbids.
      add_compile_options(-fno-sanitize=vptr)
    endif()
    set(reports ${PROJECT_BINARY_DIR}/sanitizer-reports)
    file(MAKE_DIRECTORY ${reports})
    add_library(sanitizer_defaults OBJECT ${CMAKE_CURRENT_LIST_DIR}/sanitizer_defaults.c)
    target_compile_definitions(sanitizer_defaults PRIVATE ITRACE_REPORTS="${reports}/report")
    target_compile_options(sanitizer_defaults PRIVATE -fno-sanitize=all)
    set(is_program $<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>)
    link_libraries($<BUILD_INTERFACE:$<${is_program}:$<TARGET_OBJECTS:sanitizer_defaults>>>)
  endif()
endif()

# Relative paths let every checkout on a machine share one compiler cache.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 ${CCACHE})
endif()

find_program(MOLD mold)
if(MOLD)
  add_link_options(-fuse-ld=mold)
endif()
