// The code that has run, as blocks that point to their successors. Each is decoded once.
#pragma once

#include <array>
#include <deque>
#include <span>
#include <unordered_map>
#include <vector>

#include "lib/pt/instruction_reader.h"
#include "lib/pt/routines.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::decode {

// Instructions from wherever control has arrived, up to and with the next branch.
struct Block {
  // The blocks at `end` and at `target`. Null until they are needed, and for good if they lie in
  // another mapping, which may be another one the next time.
  std::array<Block*, 2> next{};
  std::uint32_t count = 0;
  Exit exit = Exit::kNoCode;
  std::uint8_t last_size = 0;
  std::uint8_t mode = ptem_64bit;
  bool at_entry = false;  // These three are set by BlockGraph::name().
  const Routine* routine = nullptr;
  const Routine* last_routine = nullptr;
  std::uint64_t ip = 0;
  std::uint64_t end = 0;
  std::uint64_t target = 0;
  const Segment* segment = nullptr;
  std::size_t lengths = 0;

  std::uint64_t last_ip() const { return end - last_size; }
  bool is_direct() const { return exit >= Exit::kCall && exit <= Exit::kFall; }
  bool is_far() const { return exit >= Exit::kFarCall && exit <= Exit::kFarJump; }
};

// For one thread.
class BlockGraph {
 public:
  BlockGraph(const Recording& recording, const SymbolIndex& symbols, RoutineTable& routines)
      : recording_(recording), symbols_(symbols), routines_(routines) {}

  // Chooses whose code the addresses are. True if that is a change.
  bool select(const Process& process, Time time) {
    const AddressSpace before = std::exchange(space_, process.space_at(time));
    return before != space_;
  }

  // Valid until trim().
  Block& at(std::uint64_t ip, pt_exec_mode mode) {
    Recent& recent = recent_[(ip ^ ip >> kRecentBits) % recent_.size()];
    if (recent.ip != ip || recent.space != space_.key() || recent.mode != mode)
      recent = {ip, space_.key(), &look_up(ip, mode), mode};
    return *recent.block;
  }

  void name(Block& block);
  std::span<const std::uint8_t> lengths(const Block& block) const {
    return std::span{lengths_}.subspan(block.lengths, block.count);
  }
  // From the block's start to the end of its file.
  static Bytes code(const Block& block);

  // Starts afresh if there are over half a million blocks.
  void trim();

 private:
  static constexpr int kRecentBits = 12;

  struct Recent {
    std::uint64_t ip = 0;
    const void* space = nullptr;
    Block* block = nullptr;
    int mode = -1;
  };
  struct Key {
    const Segment* segment;
    std::uint64_t ip;
    pt_exec_mode mode;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    std::size_t operator()(const Key& key) const {
      return key.ip + 31 * reinterpret_cast<std::uintptr_t>(key.segment);
    }
  };

  Block& look_up(std::uint64_t ip, pt_exec_mode mode);
  const Routine* routine_of(const CodeFile* file, const Function* function);

  const Recording& recording_;
  const SymbolIndex& symbols_;
  RoutineTable& routines_;
  std::unordered_map<const void*, const Routine*> known_routines_;
  InstructionReader instructions_;
  AddressSpace space_;
  std::deque<Block> blocks_;
  std::unordered_map<Key, Block*, KeyHash> index_;
  std::vector<std::uint8_t> lengths_;
  std::array<Recent, 1 << kRecentBits> recent_;
};

}  // namespace itrace::decode
