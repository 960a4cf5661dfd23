// libitrace for C++11 and later: a snapshot whenever a scope takes too long.
#ifndef ITRACE_HPP
#define ITRACE_HPP

#include <chrono>
#include <cstdint>

#include "itrace.h"

namespace itrace {

// Asks for a snapshot when it is destroyed later than `deadline` after it was made. A scope that
// is on time costs two readings of the clock.
//
//   void handle(const Request& request) {
//     itrace::DeadlineScope scope(std::chrono::milliseconds(20), "slow request");
//     ...
//   }
class DeadlineScope {
 public:
  // `reason` must outlive the scope.
  DeadlineScope(std::chrono::nanoseconds deadline, const char* reason) noexcept
      : deadline_(deadline), reason_(reason), start_ns_(itrace_now_ns()) {}
  DeadlineScope(const DeadlineScope&) = delete;
  DeadlineScope& operator=(const DeadlineScope&) = delete;
  ~DeadlineScope() {
    if (elapsed() > deadline_) itrace_snapshot_since(reason_, start_ns_);
  }

  std::chrono::nanoseconds elapsed() const noexcept {
    return std::chrono::nanoseconds(static_cast<std::int64_t>(itrace_now_ns() - start_ns_));
  }

  // Asks for nothing, however long the scope takes.
  void dismiss() noexcept { deadline_ = std::chrono::nanoseconds::max(); }

 private:
  std::chrono::nanoseconds deadline_;
  const char* reason_;
  std::uint64_t start_ns_;
};

}  // namespace itrace

#endif
