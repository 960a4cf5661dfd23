// What can be proved of the registers and memory along a stretch of a thread's instructions.
//
// Values flow forwards and backwards through the graph until nothing more follows. Two accesses to
// memory see the same only if nothing between can have written to it: no system call, no other
// thread, and no store whose address is unknown.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "lib/past/flow_graph.h"

namespace itrace::past {

// What is known where a stretch ends.
struct Ending {
  Registers registers;
  const decode::Memory* memory = nullptr;
  // The places of the return addresses and frame pointers on the stack, with their values.
  std::map<std::uint64_t, std::uint64_t> links;
  // Those of the return addresses, innermost first, if none is missing.
  std::vector<std::uint64_t> return_addresses;
};

class Stretch {
 public:
  // A load or store whose address is known.
  struct Access {
    Distance distance = 0;  // Of its instruction.
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    Node value = 0;
  };

  Stretch(Code& code, const Trail& trail, const decode::Thread& thread, Distance oldest,
          Distance newest, Ending ending);

  Distance oldest() const { return oldest_; }
  Distance newest() const { return newest_; }

  Bits value(Node node) const { return values_[node]; }
  Node node_of(x86::Slot slot, Distance distance) const { return graph_.node_of(slot, distance); }
  // The same before a signal's handler has taken over there.
  Node node_at_arrival(x86::Slot slot, Distance distance) const {
    return graph_.node_at_arrival(slot, distance);
  }
  // The aligned word at `address`.
  Bits word(std::uint64_t address, Distance distance) const;
  // For a stretch that ends at `distance`.
  Ending ending_at(Distance distance) const;

  // The stores to any of these bytes that are known, oldest first.
  std::vector<Access> stores_to(std::uint64_t address, std::uint64_t size) const;
  // Whether the instructions from `from` until `to` may have made others.
  bool has_unknown_stores(Distance from, Distance to) const;
  bool has_gap(Distance from, Distance to) const;
  // The load that gave a value, or the one to which a constant was then added.
  std::optional<Access> load_of(Node node) const;

 private:
  using Operation = FlowGraph::Operation;
  using Index = std::uint32_t;  // In the graph's operations.
  // An aligned word of memory.
  struct Cell {
    std::uint64_t address = 0;
    bool is_private = false;
    Bits constant;
    Bits content;  // As of the sweep's place, unless `era` is over.
    std::uint64_t era = 0;
    std::vector<Index> accesses;
  };

  bool solve();
  bool sweep(bool backwards);
  void touch(Index index, bool backwards);
  Index cell_at(std::uint64_t address);
  bool join_frame_pointers();
  void index();
  Bits at_end(std::uint64_t address) const;
  // What the access has of the word at `address`, and which of its bits it covers.
  std::pair<Bits, std::uint64_t> part_of(const Operation& access, std::uint64_t address) const;
  bool is_quiet(Index from, Index to) const;
  std::optional<std::uint64_t> link(std::uint64_t address, Distance distance) const;
  bool stays_on_stack(std::uint64_t address, Distance from, Distance to) const;
  Index first_of(Distance distance) const;
  Access access_of(const Operation& operation) const;

  Code& code_;
  const Distance oldest_;
  const Distance newest_;
  const Ending ending_;
  FlowGraph graph_;

  std::vector<Bits> values_;
  Learner learner_;
  std::uint64_t era_ = 0;
  std::uint64_t sweep_era_ = 0;  // The one in which the ending's memory holds, if any.
  // Operations up to this one have led to a contradiction, and so their memory is not trusted.
  std::size_t doubted_ = 0;
  std::vector<Cell> cells_;
  std::unordered_map<std::uint64_t, Index> cell_index_;
  std::vector<Index> cell_of_;  // By operation: one more than its first cell, or zero.
  std::vector<Index> scribbles_;
  std::uint64_t stack_low_ = ~std::uint64_t{0};
  std::uint64_t stack_high_ = 0;
  std::vector<std::uint64_t> highest_stack_;  // For each so many definitions of %rsp.
};

}  // namespace itrace::past
