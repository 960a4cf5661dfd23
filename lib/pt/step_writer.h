// Collects a chunk's steps into slices, and gives them their times.
#pragma once

#include <string>

#include "lib/pt/steps.h"

namespace itrace::decode {

class StepWriter {
 public:
  // A slice is open from its kBegin to its kEnd or gap.
  bool is_open() const { return open_; }
  std::size_t size() const { return work_.steps.size(); }
  std::uint32_t instructions() const { return instructions_; }

  void count(std::uint32_t instructions) { instructions_ += instructions; }
  void add_address(std::uint64_t address) { work_.addresses.push_back(address); }

  void begin(const Thread& thread, const Step& step);
  void add(const Step& step) {
    add() = step;
    work_.steps.back().instructions = instructions_;
  }
  // To be filled in where it lies, which is much quicker than a copy.
  Step& add() {
    Step& step = work_.steps.emplace_back();
    step.instructions = instructions_;
    return step;
  }
  void end(const Step& step);
  // Ends the open slice, if there is one.
  void gap(const Thread& thread, Time time, Gap::Reason reason, std::string detail);

  // Everything so far. The writer starts afresh.
  DecodedChunk take(bool timed);

 private:
  void spread_times(const DecodedChunk::Slice& slice);

  DecodedChunk work_;
  std::uint32_t instructions_ = 0;
  bool open_ = false;
};

}  // namespace itrace::decode
