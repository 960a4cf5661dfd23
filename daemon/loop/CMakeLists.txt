find_path(BOOST_ASIO_INCLUDE boost/asio.hpp REQUIRED)
itrace_library(itrace_loop SOURCES loop.cc spawn.cc worker.cc USES itrace_base Threads::Threads)
# TSan ignores Asio's fences, and sees the mutex that orders the same handlers.
if(ITRACE_SANITIZE MATCHES thread)
  target_compile_options(itrace_loop PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
