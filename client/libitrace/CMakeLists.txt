itrace_declare(lib/base)
add_library(itrace_sender OBJECT sender.c)
set_target_properties(itrace_sender PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(itrace_sender PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(itrace_sender PUBLIC _GNU_SOURCE)

add_library(itrace SHARED itrace.c)
target_link_libraries(itrace PRIVATE itrace_sender)
target_include_directories(itrace INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
# With "now", no call from a signal handler goes through the dynamic linker.
target_link_options(itrace PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libitrace.map LINKER:-z,now)
set_target_properties(itrace PROPERTIES
  VERSION 1.0.0
  SOVERSION 1
  PUBLIC_HEADER "${CMAKE_CURRENT_SOURCE_DIR}/itrace.h;${CMAKE_CURRENT_SOURCE_DIR}/itrace.hpp"
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libitrace.map)
add_library(itrace::itrace ALIAS itrace)
