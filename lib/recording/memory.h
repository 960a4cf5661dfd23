// The pieces of a process's memory that were saved at its end.
#pragma once

#include <cstdint>
#include <map>

#include "lib/base/bytes.h"

namespace itrace::decode {

class Memory {
 public:
  void add(std::uint64_t address, Bytes content) { pieces_[address] = content; }

  // As much as there is from that address on.
  Bytes from(std::uint64_t address) const {
    auto piece = pieces_.upper_bound(address);
    if (piece == pieces_.begin()) return {};
    --piece;
    const std::uint64_t offset = address - piece->first;
    return offset < piece->second.size() ? piece->second.subspan(offset) : Bytes{};
  }

 private:
  std::map<std::uint64_t, Bytes> pieces_;
};

}  // namespace itrace::decode
