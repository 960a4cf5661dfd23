// Which threads and which time a command looks at.
#pragma once

#include <string>
#include <vector>

#include "lib/base/error.h"
#include "lib/recording/recording.h"

namespace itrace::decode {

// As typed on the command line. Empty text sets no limit.
struct FilterOptions {
  std::vector<std::string> match;
  std::string last;  // A duration before the recording's end.
  // Seconds on the recording's clock ("812.0045"), a duration after its start ("+2ms") or before
  // its end ("-2ms"), or a date and time ("2026-01-31 14:25:30.5", local unless it ends in Z).
  std::string from;
  std::string to;
};

struct Filter {
  // EINVAL for text that does not parse.
  static Result<Filter> create(const Recording& recording, const FilterOptions& options = {});

  // Never true of a thread that a narrowed snapshot omits.
  bool wants(const Thread& thread) const { return threads[thread.index]; }
  bool wants(Time time) const { return time >= from && time <= to; }
  bool wants(const Sample& sample) const { return wants(*sample.thread) && wants(sample.time); }
  bool wants(const Run& run) const {
    return wants(*run.thread) && run.end >= from && run.start <= to;
  }

  std::vector<bool> threads;  // By Thread::index.
  Time from = 0;
  Time to = kForever;
};

// "812.004500000": seconds, as every command prints a Time and --from and --to read it.
std::string format_time(Time time);

}  // namespace itrace::decode
