// BPF's descriptions of Python code, for the stacks of later batches, which only give their
// numbers.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "lib/base/bytes.h"

namespace itrace {

class Descriptions {
 public:
  using ByCode = std::map<std::uint64_t, std::string>;

  void note(Bytes description);
  void add_named_by(Bytes stack, ByCode& found) const;
  // Between batches. No two processes share a number, but one that has only just ended may have
  // stacks in the next batch, so it is forgotten at the next call.
  void forget_ended(const std::function<bool(std::int32_t pid)>& is_running);

 private:
  // BPF describes each code object again from time to time, so the older half is simply dropped.
  std::array<ByCode, 2> halves_;
  std::size_t newer_bytes_ = 0;
  std::set<std::int32_t> ended_;
};

}  // namespace itrace
