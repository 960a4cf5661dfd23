// What the formats that add up stacks share.
#pragma once

#include <unordered_map>

#include "lib/analysis/wait.h"
#include "lib/export/export.h"
#include "lib/unwind/unwinder.h"

namespace itrace::decode {

// Weighted stacks that share their outer frames.
class StackTree {
 public:
  using Index = std::uint32_t;
  static constexpr Index kRoot = 0;

  struct Node {
    Index parent = kRoot;
    Index name = 0;
    std::uint64_t weight = 0;
    // Where descend() last went from here.
    const void* last_callee = nullptr;
    Index last_child = kRoot;
  };

  // `make_name` is called only for an identity that is new.
  template <typename MakeName>
  Index name(const void* identity, const MakeName& make_name) {
    const auto [place, is_new] = name_by_identity_.try_emplace(identity);
    if (is_new) place->second = name(make_name());
    return place->second;
  }
  Index name(std::string text);

  Index child(Index parent, Index name);
  // The node of the stack's innermost frame, with its outermost below `node`.
  Index descend(Index node, const Stack& stack);

  // A frame whose name and caller are not known yet. Every one must be placed in the end.
  Index unplaced() {
    nodes_.emplace_back();
    return static_cast<Index>(nodes_.size() - 1);
  }
  void place(Index node, Index parent, Index name) {
    nodes_[node].parent = parent;
    nodes_[node].name = name;
  }

  void add(Index node, std::uint64_t weight) { nodes_[node].weight += weight; }

  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<Node> nodes_{1};
  std::unordered_map<std::uint64_t, Index> children_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, Index> name_by_text_;
  std::unordered_map<const void*, Index> name_by_identity_;
};

// The time that the job's filter leaves of its recording.
analysis::Span span_of(const ExportJob& job);

// Thread by thread, and each by time. `slept` has the wait's stack, and may be null.
void for_each_wait(
    const ExportJob& job,
    const std::function<void(const analysis::Wait& wait, const Sample* slept)>& each);

}  // namespace itrace::decode
