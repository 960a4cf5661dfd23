// A persistent treap of disjoint segments, keyed by their start.
#include "lib/recording/address_space.h"

#include <utility>

namespace itrace::decode {
namespace {

using Node = AddressSpace::Node;
using Arena = AddressSpace::Arena;

const Node* with_children(const Node& node, const Node* left, const Node* right, Arena& arena) {
  if (node.left == left && node.right == right) return &node;
  return &arena.nodes.emplace_back(Node{node.segment, left, right, node.priority});
}

// The segments that start before `address`, and the others.
std::pair<const Node*, const Node*> split(const Node* node, std::uint64_t address, Arena& arena) {
  if (node == nullptr) return {};
  if (node->segment->start < address) {
    const auto [low, high] = split(node->right, address, arena);
    return {with_children(*node, node->left, low, arena), high};
  }
  const auto [low, high] = split(node->left, address, arena);
  return {low, with_children(*node, high, node->right, arena)};
}

const Node* join(const Node* low, const Node* high, Arena& arena) {
  if (low == nullptr) return high;
  if (high == nullptr) return low;
  if (low->priority > high->priority) {
    return with_children(*low, low->left, join(low->right, high, arena), arena);
  }
  return with_children(*high, join(low, high->left, arena), high->right, arena);
}

const Node* leaf(const Segment& segment, Arena& arena) {
  // A scrambled count, so that no order of addresses makes the tree deep.
  std::uint64_t priority = (arena.segments.size() + 1) * 0x9e3779b97f4a7c15;
  priority = (priority ^ priority >> 31) * 0xbf58476d1ce4e5b9;
  return &arena.nodes.emplace_back(
      Node{&arena.segments.emplace_back(segment), nullptr, nullptr, priority});
}

void collect(const Node* node, std::vector<const Segment*>& segments) {
  for (; node != nullptr; node = node->right) {
    collect(node->left, segments);
    segments.push_back(node->segment);
  }
}

}  // namespace

const Segment* AddressSpace::find(std::uint64_t address) const {
  const Node* node = root_;
  while (node != nullptr) {
    if (address < node->segment->start) {
      node = node->left;
    } else if (address >= node->segment->end) {
      node = node->right;
    } else {
      return node->segment;
    }
  }
  return nullptr;
}

std::vector<const Segment*> AddressSpace::segments() const {
  std::vector<const Segment*> all;
  collect(root_, all);
  return all;
}

AddressSpace AddressSpace::with(const Segment& segment, Arena& arena) const {
  if (segment.start >= segment.end) return *this;
  const Segment* first = find(segment.start);
  const Segment* last = find(segment.end - 1);
  if (first != nullptr && first->end >= segment.end && first->file == segment.file &&
      first->executable == segment.executable &&
      first->offset_of(segment.start) == segment.file_offset) {
    return *this;
  }

  const Node* low = split(root_, first != nullptr ? first->start : segment.start, arena).first;
  const Node* high = split(root_, segment.end, arena).second;
  if (first != nullptr && first->start < segment.start) {
    Segment head = *first;
    head.end = segment.start;
    low = join(low, leaf(head, arena), arena);
  }
  if (last != nullptr && last->end > segment.end) {
    Segment tail = *last;
    tail.file_offset = last->offset_of(segment.end);
    tail.start = segment.end;
    high = join(leaf(tail, arena), high, arena);
  }
  low = join(low, leaf(segment, arena), arena);
  AddressSpace result;
  result.root_ = join(low, high, arena);
  return result;
}

}  // namespace itrace::decode
