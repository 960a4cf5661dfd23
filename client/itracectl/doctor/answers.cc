// What a recording of client/selftest/main.c must hold.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "client/itracectl/doctor/self_test.h"
#include "lib/base/text.h"
#include "lib/pt/flow.h"
#include "lib/symbols/symbol_index.h"
#include "lib/unwind/unwinder.h"

namespace itrace::ctl {
namespace {

constexpr int kFibArgument = 15;
constexpr std::string_view kFib = "selftest_fib";
constexpr std::array<std::string_view, 4> kSpinStack{"selftest_spin", "selftest_middle",
                                                     "selftest_outer", "main"};
// Without a copy of the stack, a sample in a function's prologue misses its caller.
constexpr std::size_t kRightStacksPercent = 95;

Verdict verdict_of(bool right) { return right ? Verdict::kOk : Verdict::kFailed; }

// "(" for each call of fib(n) and ")" for each return.
std::string fib_shape(int n) {
  return n < 2 ? "()" : "(" + fib_shape(n - 1) + fib_shape(n - 2) + ")";
}

// Collects the same from a trace. Anything else that happens inside fib is a "?".
class FibShape : public decode::FlowSink {
 public:
  void enter(const decode::FrameEvent& event) override { add(event, '(', 1); }
  void leave(const decode::FrameEvent& event) override { add(event, ')', -1); }
  void gap(const decode::Gap& gap) override {
    if (depth_ > 0) shape += '?';
    if (depth_ > 0 || shape.empty()) last_gap = gap.detail;
  }

  std::string shape;
  std::string last_gap;  // Before fib returned.

 private:
  void add(const decode::FrameEvent& event, char mark, int step) {
    const bool in_fib = event.routine->name == kFib;
    if (in_fib && event.cause == decode::FrameEvent::Cause::kCall) {
      shape += mark;
      depth_ += step;
    } else if (in_fib || depth_ > 0) {
      shape += '?';
    }
  }

  int depth_ = 0;
};

Finding check_trace(const decode::Recording& recording, const decode::SymbolIndex& symbols,
                    const decode::Filter& filter) {
  FibShape seen;
  const decode::FlowTotals totals =
      decode::FlowDecoder(recording, symbols).decode(filter, {}, seen);
  const std::string known = fib_shape(kFibArgument);
  const bool right = seen.shape == known;
  std::string detail =
      fmt::format("{} of the {} calls of fib({}), {}; {} instructions, {} gaps",
                  std::count(seen.shape.begin(), seen.shape.end(), '('), known.size() / 2,
                  kFibArgument, right ? "each in its place" : "which is not the known sequence",
                  totals.instructions, totals.gaps);
  if (!right && !seen.last_gap.empty()) detail += "; one gap: " + seen.last_gap;
  return {"self-test pt", verdict_of(right), detail};
}

Finding check_samples(const decode::Recording& recording, const decode::SymbolIndex& symbols,
                      const decode::Filter& filter) {
  decode::Unwinder unwinder(symbols);
  std::size_t all = 0;
  std::size_t in_spin = 0;
  std::size_t right = 0;
  std::vector<std::string> wrong;
  for (const decode::Sample& sample : recording.samples) {
    if (!sample.event->profile || !filter.wants(sample)) continue;
    ++all;
    std::vector<std::string> names;
    for (const auto& frame : unwinder.unwind_user(sample).frames) names.push_back(frame.name());
    if (names.empty() || names.front() != kSpinStack.front()) continue;
    ++in_spin;
    names.resize(std::min(names.size(), kSpinStack.size()));
    if (std::equal(names.begin(), names.end(), kSpinStack.begin(), kSpinStack.end())) {
      ++right;
    } else {
      wrong = std::move(names);
    }
  }
  std::string detail =
      fmt::format("{} of {} samples in the busy loop have its known stack; {} samples in all",
                  right, in_spin, all);
  if (!wrong.empty()) detail += "; one has " + join(wrong, " < ");
  return {"self-test sampling",
          verdict_of(right > 0 && right * 100 >= in_spin * kRightStacksPercent), detail};
}

Finding check_switches(const decode::Recording& recording, const KnownRun& known) {
  const auto seen = static_cast<std::uint64_t>(
      std::count_if(recording.runs.begin(), recording.runs.end(), [&](const decode::Run& run) {
        return run.thread->tid == known.fib_pid && run.switched_out;
      }));
  return {
      "self-test scheduler", verdict_of(seen > 0 && seen == known.switches),
      fmt::format("{} of the {} context switches that the kernel counted", seen, known.switches)};
}

}  // namespace

std::vector<Finding> compare_with_known_answers(const decode::Recording& recording,
                                                const KnownRun& run, const DaemonReport& daemon) {
  const auto only = [&](std::int32_t tid) {
    decode::Filter filter;
    for (const auto& thread : recording.threads) filter.threads.push_back(thread.tid == tid);
    return filter;
  };
  const decode::SymbolIndex symbols(recording);
  const auto unrecorded = [](const std::string& source) {
    return Finding{"self-test " + source, Verdict::kUnknown, "the daemon does not record this"};
  };
  return {
      daemon.records("pt") ? check_trace(recording, symbols, only(run.fib_pid)) : unrecorded("pt"),
      daemon.records("sampling") ? check_samples(recording, symbols, only(run.spin_pid))
                                 : unrecorded("sampling"),
      daemon.records("scheduler") ? check_switches(recording, run) : unrecorded("scheduler"),
  };
}

}  // namespace itrace::ctl
