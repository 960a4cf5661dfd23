// The part of the copied rings that goes into one snapshot.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "daemon/privacy/dump_rule.h"
#include "daemon/snapshot/input.h"
#include "daemon/snapshot/selector.h"

namespace itrace {

struct TimedRecord {
  std::uint64_t time_ns = 0;
  Bytes bytes;
  // For a sample that is to be written with less of its stack: see SampleParts. Otherwise zero.
  std::uint32_t stack_field = 0;
  std::uint32_t stack_kept = 0;

  std::size_t size() const {
    return stack_field != 0 ? compacted_size(stack_field, stack_kept) : bytes.size();
  }
};

struct CpuTrace {
  const state::Capture::Ring* ring = nullptr;
  std::vector<Bytes> pieces;  // To be joined. The first starts with a PSB.
  ThreadBody first_thread{};  // Who ran when the trace begins.
};

// What a program did in the snapshot.
struct Activity {
  std::set<std::int32_t> tids;
  bool needs_code = false;                // It has samples or trace, and not only switches.
  const char* memory_withheld = nullptr;  // Why, if any was.
};

// The views point into the input's copies and into `made`.
struct History {
  std::vector<TimedRecord> records;  // Samples and switches, in no order.
  std::vector<CpuTrace> traces;
  std::vector<const state::Capture::Ring*> sampling_rings;
  std::map<const Process*, Activity> active;
  bool has_kernel_samples = false;
  std::vector<v1::Coverage> coverage;
  std::vector<v1::Loss> losses;
  std::deque<std::string> made;
};

// Trims to --last and --cpus, narrows to the selected threads, cuts out the excluded ones, and
// leaves samples only the memory that `rule` allows.
History select_history(const SnapshotInput& input, Selector& selector, DumpRule& rule);

}  // namespace itrace
