// When a thread's memory may have been written by its process's other threads.
#pragma once

#include <utility>
#include <vector>

#include "lib/recording/recording.h"

namespace itrace::past {

class Company {
 public:
  Company(const decode::Recording& recording, const decode::Thread& thread);

  // The times are the trace's.
  bool within(decode::Time from, decode::Time to) const;

 private:
  using Span = std::pair<decode::Time, decode::Time>;
  std::vector<Span> spans_;
};

}  // namespace itrace::past
