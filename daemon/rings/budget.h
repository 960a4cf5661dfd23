// A share of the time, for stops of the recording that turn out to serve nobody.
#pragma once

#include <algorithm>
#include <cstdint>

namespace itrace {

class Budget {
 public:
  // One nanosecond in `one_in`, of which `burst_ns` may be spent at once.
  constexpr Budget(std::uint64_t one_in, std::uint64_t burst_ns)
      : one_in_(one_in), burst_ns_(burst_ns) {}

  bool has_room(std::uint64_t now_ns) const { return repaid_ns_ <= now_ns + burst_ns_ * one_in_; }
  // When it is as good as new.
  std::uint64_t repaid_ns() const { return repaid_ns_; }

  void spend(std::uint64_t length_ns, std::uint64_t now_ns) {
    repaid_ns_ =
        std::min(std::max(repaid_ns_, now_ns) + length_ns * one_in_, now_ns + kLongestDebt);
  }
  void refund(std::uint64_t length_ns) { repaid_ns_ -= std::min(repaid_ns_, length_ns * one_in_); }

 private:
  static constexpr std::uint64_t kLongestDebt = 30'000'000'000;

  std::uint64_t one_in_;
  std::uint64_t burst_ns_;
  std::uint64_t repaid_ns_ = 0;
};

}  // namespace itrace
