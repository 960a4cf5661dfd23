// The short texts that several parts of a report use.
#pragma once

#include <string>

#include "itrace/v1/report.pb.h"
#include "lib/analysis/names.h"

namespace itrace::analysis {

// "2.00 s", or ">2.00 s" if it began before the records.
std::string duration_of(const v1::Report::Activity& activity);
// "worker 4211"
std::string thread_label(const v1::Report::Thread& thread);
// "pod shop/cart-0, container app"
std::string pod_label(const v1::Trigger& trigger);
// "-12.0 ms"
std::string before(std::uint64_t time_ns, std::uint64_t origin_ns);
std::string percent(std::uint64_t part, std::uint64_t whole);

// "write < flush (log.c:12) < main": a stack on one line, with as little of the runtime as will do.
std::string chain(const v1::Report::Stack& stack);

struct StateWord {
  enum class Tone : std::uint8_t { kRunning, kWaiting, kHeldUp, kUnknown };
  std::string text;
  Tone tone;
};
StateWord state_word(const v1::Report::Activity& activity);
// Where the thread was, worded by how well that is known. Empty if it is not.
std::string whereabouts(const v1::Report::Activity& activity);
// "indexer 812 had CPU 3 for 40.0 ms, in scan < main", or empty.
std::string meanwhile(const v1::Report::Activity& activity);

// That of the trigger's thread or else of the thread that was held up. It may be empty.
const v1::Report::Stack& leading_stack(const v1::Report& report);

}  // namespace itrace::analysis
