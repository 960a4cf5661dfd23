// Reads Go's table of functions, .gopclntab, as Go 1.16, 1.18 and 1.20 lay it out for 64 bits.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::decode {

// The table is untrusted. Addresses are those that the program was linked at.
class GoTable {
 public:
  // What the table refers to outside itself.
  struct Surroundings {
    std::uint64_t address = 0;        // Its own.
    std::uint64_t text = 0;           // The first function's.
    std::uint64_t function_data = 0;  // From 1.18.
    std::function<Bytes(std::uint64_t)> bytes_at;
    std::function<std::uint64_t(std::uint64_t)> pointer_at;
  };
  struct Entry {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::string_view name;
    bool writes_sp = false;  // In a way that frame_size() does not tell.
    std::uint8_t role = 0;   // Its FuncID, whose numbers change with the version.
    std::size_t fields = 0;  // Where those after its start are in the table.
  };
  struct Level {
    std::string_view inlined;  // Empty for the function itself.
    std::string_view file;
    int line = 0;
  };

  // 116, 118 or 120, or zero unless the bytes begin as such a table does.
  static int version_of(Bytes table);
  // Where in it the names begin.
  static std::uint64_t offset_of_names(Bytes table);

  GoTable(Bytes table, Surroundings around);

  std::size_t size() const { return count_; }
  std::optional<std::size_t> index_at(std::uint64_t address) const;
  Entry entry(std::size_t index) const;
  // From the stack pointer to the return address.
  std::optional<std::int32_t> frame_size(const Entry& entry, std::uint64_t address) const;
  // Innermost first.
  std::vector<Level> source(const Entry& entry, std::uint64_t address) const;

 private:
  // The number in the functions' list: a start, or else where its entry is.
  std::uint64_t listed(std::size_t index, bool start) const;
  std::uint32_t field(const Entry& entry, std::size_t index) const;
  std::optional<std::int32_t> value_at(std::uint32_t offset, const Entry& entry,
                                       std::uint64_t address) const;
  Bytes inlined_calls(const Entry& entry) const;

  Bytes table_;
  Surroundings around_;
  int version_;
  std::size_t count_ = 0;
  Bytes names_;
  Bytes units_;
  Bytes files_;
  Bytes values_;
  std::size_t functions_ = 0;
};

}  // namespace itrace::decode
