#include "lib/pt/block_graph.h"

#include <numeric>

namespace itrace::decode {

Bytes BlockGraph::code(const Block& block) {
  if (block.segment == nullptr) return {};
  const Bytes file = block.segment->file->bytes();
  const std::uint64_t offset = block.segment->offset_of(block.ip);
  return block.segment->file_offset <= offset && offset < file.size() ? file.subspan(offset)
                                                                      : Bytes{};
}

Block& BlockGraph::look_up(std::uint64_t ip, pt_exec_mode mode) {
  const Segment* segment = space_.find(ip);
  if (segment == nullptr) segment = recording_.kernel_space.find(ip);
  Block*& known = index_[{segment, ip, mode}];
  if (known != nullptr) return *known;

  Block& block = *(known = &blocks_.emplace_back());
  block.ip = block.end = ip;
  block.mode = static_cast<std::uint8_t>(mode);
  block.segment = segment;
  block.lengths = lengths_.size();
  const Bytes bytes = code(block);
  if (bytes.empty()) return block;
  const auto ending = instructions_.read(bytes, segment->end - ip, ip, mode, lengths_);
  block.exit = ending.exit;
  block.count = static_cast<std::uint32_t>(lengths_.size() - block.lengths);
  if (block.count == 0) return block;
  block.last_size = lengths_.back();
  block.end = std::accumulate(lengths_.end() - block.count, lengths_.end(), ip);
  block.target = ending.exit == Exit::kFall ? block.end : ending.target;
  // A call to the next instruction only asks where it is, and the CPU does not remember it.
  if (block.exit == Exit::kCall && block.target == block.end) block.exit = Exit::kFall;
  return block;
}

void BlockGraph::name(Block& block) {
  const CodeFile* file = block.segment != nullptr ? block.segment->file : nullptr;
  const SymbolFile* symbols = file != nullptr ? symbols_.of(*file) : nullptr;
  if (symbols == nullptr) {
    block.routine = block.last_routine = routine_of(file, nullptr);
    return;
  }
  const std::uint64_t first = block.segment->offset_of(block.ip);
  const std::uint64_t last = block.segment->offset_of(block.last_ip());
  const Function* function = symbols->find(first);
  block.routine = block.last_routine = routine_of(file, function);
  block.at_entry = function != nullptr && function->start == first &&
                   function->kind != Function::Kind::kColdPart;
  if (function == nullptr || !function->contains(last))
    block.last_routine = routine_of(file, symbols->find(last));
}

const Routine* BlockGraph::routine_of(const CodeFile* file, const Function* function) {
  const Routine*& routine =
      known_routines_[function != nullptr ? static_cast<const void*>(function) : file];
  if (routine == nullptr) routine = &routines_.of(file, function);
  return routine;
}

void BlockGraph::trim() {
  constexpr std::size_t kMostBlocks = 1 << 19;
  if (blocks_.size() <= kMostBlocks) return;
  blocks_.clear();
  index_.clear();
  lengths_.clear();
  recent_.fill({});
}

}  // namespace itrace::decode
