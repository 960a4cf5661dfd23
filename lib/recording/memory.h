// The pieces of a process's memory that were saved at its end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>

#include "lib/base/bytes.h"

namespace itrace::decode {

class Memory {
 public:
  void add(std::uint64_t address, Bytes content) { pieces_[address] = content; }

  // Only those parts of it that are not there yet.
  void fill(std::uint64_t address, Bytes content) {
    content = content.first(std::min<std::uint64_t>(content.size(), ~address));
    while (!content.empty()) {
      std::uint64_t size = from(address).size();
      if (size == 0) {
        const auto next = pieces_.upper_bound(address);
        size = std::min<std::uint64_t>(content.size(),
                                       next != pieces_.end() ? next->first - address : ~address);
        add(address, content.first(size));
      }
      content = content.subspan(std::min<std::uint64_t>(size, content.size()));
      address += size;
    }
  }

  const std::map<std::uint64_t, Bytes>& pieces() const { return pieces_; }

  // As much as there is from that address on.
  Bytes from(std::uint64_t address) const {
    auto piece = pieces_.upper_bound(address);
    if (piece == pieces_.begin()) return {};
    --piece;
    const std::uint64_t offset = address - piece->first;
    return offset < piece->second.size() ? piece->second.subspan(offset) : Bytes{};
  }

  bool has_any(std::uint64_t start, std::uint64_t end) const {
    const auto next = pieces_.lower_bound(start);
    return !from(start).empty() || (next != pieces_.end() && next->first < end);
  }

 private:
  std::map<std::uint64_t, Bytes> pieces_;
};

}  // namespace itrace::decode
