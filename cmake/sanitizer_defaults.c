// Linked into every program of a sanitized build. The keeper and the saver start with no
// environment, and a test may expect a failure anyway, so reports go to files.

#include <sys/prctl.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the runtimes' names.
#ifndef ITRACE_REPORTS
#define ITRACE_REPORTS "stderr"
#endif

const char* __asan_default_options(void) {
  return "log_path=" ITRACE_REPORTS ":handle_abort=1:detect_stack_use_after_return=1";
}

// The search for leaks needs ptrace, which the analyst's sandbox forbids as it does this call.
int __lsan_is_turned_off(void) { return prctl(PR_GET_SECCOMP) < 0; }

// GCC's UBSan ignores log_path beside ASan, which reports the abort for it.
const char* __ubsan_default_options(void) {
  return "log_path=" ITRACE_REPORTS ":abort_on_error=1:print_stacktrace=1";
}

const char* __tsan_default_options(void) { return "log_path=" ITRACE_REPORTS ":atexit_sleep_ms=0"; }

const char* __tsan_default_suppressions(void) {
  return
      // These libraries are not instrumented, so TSan sees their allocations and not their locks.
      "called_from_lib:libgrpc.so\n"
      "called_from_lib:libgrpc++.so\n"
      "called_from_lib:libgpr.so\n"
      "called_from_lib:libupb.so\n"
      "called_from_lib:libssl.so\n"
      "called_from_lib:libcrypto.so\n"
      "called_from_lib:libabsl_status.so\n"
      "called_from_lib:libabsl_graphcycles_internal.so\n"
      // This form is far slower, since each report is first symbolised.
      "race:libgrpc.so\n"
      "race:libabsl_\n"
      "race:libspdlog.so\n"
      "race:grpc::internal::CallOpClientRecvStatus\n"
      // It does not see gRPC's close(), openat() or perf_event_open(), so it takes a descriptor's
      // number that has been used again for the socket that had it before.
      "race_top:accept4\n"
      "race_top:close$\n"
      "race_top:fstat$\n"
      "race_top:_read$\n"
      "race_top:_write$\n"
      "race:PerfEvent::map_data\n"
      "race:inode_of\n";
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
