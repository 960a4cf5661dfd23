// The instructions that one thread ran, decoded from the end backwards as far as they are needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "lib/past/image.h"
#include "lib/pt/flow.h"

namespace itrace::past {

// A place in a thread's past: how many instructions it has yet to run.
using Distance = std::size_t;

class Trail {
 public:
  static constexpr Distance kLongest = 1 << 24;

  // The thread was in the kernel, or out of sight, just before it came to `distance`.
  struct Break {
    Distance distance = 0;
    std::uint64_t expected_ip = 0;  // Where it was to go on. Zero if that is not known.
    Time left = 0;
    Time back = 0;
    std::string gap;  // What is missing, if anything is.
  };

  // All must outlive it.
  Trail(decode::FlowDecoder& decoder, const Image& image, const Image::Thread& thread)
      : decoder_(decoder), image_(image), thread_(thread) {}

  // Whether it goes back so far. What follows needs this to have said so.
  bool reaches(Distance distance);
  // As far as it has been decoded.
  Distance length() const { return ips_.size(); }

  // Of the next instruction. `distance` is not zero.
  std::uint64_t ip(Distance distance) const { return ips_[ips_.size() - distance]; }
  Time time(Distance distance) const;
  // The oldest place that is later than `moment`.
  Distance after(Time moment);
  // Those from `oldest` down to `newest`, in that order. There is always one at zero.
  std::span<const Break> breaks(Distance oldest, Distance newest) const;
  // Null if nothing is missing just before `distance`.
  const Break* gap_before(Distance distance) const;

 private:
  class Collector;
  struct Mark {
    std::size_t index;
    Time time;
  };

  void decode(std::size_t count);
  void check_end();

  decode::FlowDecoder& decoder_;
  const Image& image_;
  const Image::Thread& thread_;
  std::vector<std::uint64_t> ips_;
  std::vector<Mark> marks_;
  std::vector<Break> breaks_;
  bool is_whole_ = false;
};

}  // namespace itrace::past
