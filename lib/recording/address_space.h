// What a process had mapped at one moment.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

namespace itrace::decode {

class CodeFile;

struct Segment {
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t file_offset = 0;   // Of `start`.
  const CodeFile* file = nullptr;  // Never null in an address space.
  bool executable = false;

  std::uint64_t offset_of(std::uint64_t address) const { return address - start + file_offset; }
};

// An immutable value, one pointer wide. Successive versions share all but O(log n) of their
// memory, so every moment of every process can be kept. Valid as long as its Arena.
class AddressSpace {
 public:
  struct Node {
    const Segment* segment;
    const Node* left;
    const Node* right;
    std::uint64_t priority;
  };
  struct Arena {
    std::deque<Segment> segments;
    std::deque<Node> nodes;
  };

  // Null if nothing is mapped there.
  const Segment* find(std::uint64_t address) const;
  // By address.
  std::vector<const Segment*> segments() const;
  // This space with `segment` mapped over whatever was there.
  AddressSpace with(const Segment& segment, Arena& arena) const;

  // Equal keys mean equal contents.
  const void* key() const { return root_; }
  bool operator==(const AddressSpace&) const = default;

 private:
  const Node* root_ = nullptr;
};

}  // namespace itrace::decode
