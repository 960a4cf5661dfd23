# itrace_declare([folder ...]): the other folders whose headers this one may include.
# scripts/check_includes.py holds the sources to it.
set(ITRACE_DECLARATIONS ${PROJECT_BINARY_DIR}/folders.txt)
file(WRITE ${ITRACE_DECLARATIONS} "")
function(itrace_declare)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  list(JOIN ARGN " " uses)
  file(APPEND ${ITRACE_DECLARATIONS} "${folder} ${uses}\n")
endfunction()

# Most of a file's time, in the compiler and in clang-tidy, goes on headers that its neighbours have
# too. So a folder is one translation unit, whose files cannot reuse each other's private names.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# itrace_folder([PROGRAM name] [COLD] [USES folder ...] [HEADERS folder ...] [LINKS target ...]
#               [APART file ...])
#
# Makes a static library of this folder's .cc files: lib/base becomes the target lib_base.
#   PROGRAM  main.cc becomes a program of this name
#   COLD     nothing here is on a hot path, so it is compiled for a quick build
#   USES     folders that are included and linked
#   HEADERS  folders that are only included
#   APART    files that are compiled alone, so that only their callers load the libraries they need
function(itrace_folder)
  cmake_parse_arguments(PARSE_ARGV 0 arg COLD PROGRAM "USES;HEADERS;LINKS;APART")
  itrace_declare(${arg_USES} ${arg_HEADERS})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REPLACE / _ name ${folder})
  list(TRANSFORM arg_USES REPLACE / _)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cc)
  add_library(${name} STATIC ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON)
  set_source_files_properties(${arg_APART} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${arg_USES} ${arg_LINKS})
  if(arg_COLD)
    target_compile_options(${name} PRIVATE -O1)
  endif()
  if(arg_PROGRAM)
    add_executable(${arg_PROGRAM} main.cc)
    target_link_libraries(${arg_PROGRAM} PRIVATE ${name})
  endif()
endfunction()

# itrace_embed(TARGET NAME FILE): lets the target initialise an array by including NAME_bytes.h.
function(itrace_embed target name file)
  add_custom_command(OUTPUT ${name}_bytes.h
    COMMAND ${CMAKE_COMMAND} -Dinput=${file} -Doutput=${name}_bytes.h
            -P ${PROJECT_SOURCE_DIR}/cmake/ListBytes.cmake
    DEPENDS ${file})
  target_sources(${target} PRIVATE ${name}_bytes.h)
endfunction()

# itrace_unit_test(NAME SOURCES a_test.cc ... [USES target ...]): a GoogleTest program.
function(itrace_unit_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_compile_options(${name} PRIVATE -O0 -g0)
  target_link_libraries(${name} PRIVATE ${arg_USES} GTest::gmock_main rapidcheck)
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
