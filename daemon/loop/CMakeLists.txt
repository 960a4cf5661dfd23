itrace_folder(USES lib/base LINKS Threads::Threads)
# TSan ignores Asio's fences, and sees the mutex that orders the same handlers.
if(ITRACE_SANITIZE MATCHES thread)
  target_compile_options(daemon_loop PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-tsan>)
endif()
