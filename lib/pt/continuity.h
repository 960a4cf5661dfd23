// Whether a thread that comes back from the kernel goes on where it left off.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "lib/pt/steps.h"

namespace itrace::decode {

// It needs no calls or returns, so counting finds the same gaps as a listing.
class Continuity {
 public:
  enum class Fit : std::uint8_t {
    kNone,
    kLikely,  // As if by a signal, or by a handler that has changed its context.
    kExact,
  };

  void stop(const Step& end) { end_ = end; }

  Fit resume(const Step& begin) {
    constexpr std::size_t kMostNested = 64;
    constexpr std::uint64_t kSyscallSize = 2;
    const Step end = std::exchange(end_, {});
    // A restarted system call resumes at its own instruction.
    const auto fits = [&](std::uint64_t expected) {
      return begin.to == expected || begin.to + kSyscallSize == expected;
    };
    if (end.kind != Step::Kind::kEnd || fits(end.to)) return Fit::kExact;
    if (end.ends_handler) {
      const auto found = std::find_if(interrupted_.rbegin(), interrupted_.rend(), fits);
      if (found == interrupted_.rend()) return Fit::kLikely;
      interrupted_.erase(found.base() - 1, interrupted_.end());
      return Fit::kExact;
    }
    if (interrupted_.size() == kMostNested) interrupted_.erase(interrupted_.begin());
    interrupted_.push_back(end.to);
    const bool likely = begin.at_entry || begin.routine->role == Routine::Role::kUnknown ||
                        begin.routine == end.routine;
    return likely ? Fit::kLikely : Fit::kNone;
  }

 private:
  Step end_;  // No kEnd at first, after a gap, and where a filter has cut that off.
  std::vector<std::uint64_t> interrupted_;
};

}  // namespace itrace::decode
