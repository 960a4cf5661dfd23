// Unwinds samples and stores their stacks by name, so that they can be read without memory or code.
#pragma once

#include <map>

#include "itrace/v1/history.pb.h"
#include "lib/analysis/stacks.h"

namespace itrace::analysis {

// For the samples of one process in a snapshot.
class StackNamer {
 public:
  enum class Detail : std::uint8_t {
    // Up to 128 frames, with lines only from a runtime's own tables: DWARF takes far more memory.
    kFunctions,
    // All that a report shows of a frame, but the addresses of the kernel and of what is not code.
    kPlaces
  };

  StackNamer(Stacks& stacks, Detail detail, v1::History::Program& out)
      : stacks_(stacks), detail_(detail), out_(out) {}

  void add(const decode::Sample& sample, bool with_stack = true);

 private:
  using Numbers = std::vector<std::uint32_t>;

  std::uint32_t number_of(std::span<const decode::StackFrame> frames, decode::Stack::End end);
  const Numbers& numbers_of(const decode::StackFrame& frame);
  std::uint32_t number_of(const std::string& text);
  void describe_level(const decode::StackFrame& frame, const decode::SourceFrame& level,
                      v1::History::Frame& out);
  void describe_place(const decode::StackFrame& frame, v1::History::Frame& out);

  Stacks& stacks_;
  Detail detail_;
  v1::History::Program& out_;
  std::map<std::string, std::uint32_t> texts_;
  std::map<std::tuple<const void*, std::uint64_t, bool, bool, bool, bool>, Numbers> frames_;
  std::map<std::pair<Numbers, bool>, std::uint32_t> stack_numbers_;
};

}  // namespace itrace::analysis
