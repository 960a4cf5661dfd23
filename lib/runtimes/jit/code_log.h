// What a JIT compiler has written about its code: a perf map, or a jitdump.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::decode {

// The files are untrusted, may end in the middle of a record, and must outlive it. It takes the
// first 4 million functions. Code lasts until other code overlaps it, or it moves.
class CodeLog {
 public:
  struct Entry {
    std::uint64_t start = 0;
    std::uint64_t size = 0;
    std::string_view name;
    std::uint64_t from = 0;  // On CLOCK_MONOTONIC. Zero if the file has no such times.
    std::uint64_t until = UINT64_MAX;
    Bytes lines{};  // NOLINT(readability-redundant-member-init): optional.
  };
  struct Line {
    std::string_view file;
    int number = 0;
  };

  void read_map(std::string_view text);
  void read_dump(Bytes file);

  const std::vector<Entry>& entries() const { return entries_; }
  std::optional<std::size_t> find(std::uint64_t address, std::uint64_t time) const;
  Line line_at(const Entry& entry, std::uint64_t offset) const;

 private:
  void add(const Entry& entry);
  void end(std::map<std::uint64_t, std::size_t>::iterator live, std::uint64_t time);

  std::vector<Entry> entries_;
  std::map<std::uint64_t, std::size_t> live_;  // By start.
  std::unordered_map<std::uint64_t, std::vector<std::uint32_t>> by_block_;
  std::size_t listed_ = 0;
  std::uint64_t line_shift_ = 0;
};

}  // namespace itrace::decode
