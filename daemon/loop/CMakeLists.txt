find_path(BOOST_ASIO_INCLUDE boost/asio.hpp REQUIRED)
itrace_library(itrace_loop SOURCES loop.cc spawn.cc worker.cc USES itrace_base Threads::Threads)
