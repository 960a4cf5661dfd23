// One thread's registers and memory at any place of its trail, found out as they are asked for.
#pragma once

#include <deque>

#include "lib/past/stretch.h"

namespace itrace::past {

class ThreadPast {
 public:
  // All must outlive it.
  ThreadPast(Code& code, decode::FlowDecoder& decoder, const Image::Thread& thread)
      : code_(code), thread_(thread), trail_(decoder, code.image(), thread) {}

  const Image::Thread& thread() const { return thread_; }
  Trail& trail() { return trail_; }

  // In these, `distance` is not zero, and the trail reaches it.
  Registers registers(Distance distance);
  // As many bytes as are known, up to `size`.
  std::string read(std::uint64_t address, std::size_t size, Distance distance);
  // The one that answers for `distance`. Valid until the next call.
  const Stretch& stretch_at(Distance distance);
  // The places for which that one answers.
  static std::pair<Distance, Distance> range_around(Distance distance);

 private:
  const Stretch& stretch(std::size_t number);
  Ending last_ending();

  Code& code_;
  const Image::Thread& thread_;
  Trail trail_;
  std::map<std::size_t, Ending> endings_;               // By stretch.
  std::deque<std::pair<std::size_t, Stretch>> solved_;  // The latest two.
};

}  // namespace itrace::past
