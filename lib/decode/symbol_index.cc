#include "lib/decode/symbol_index.h"

namespace itrace::decode {

SymbolIndex::SymbolIndex(const Recording& recording)
    : recording_(recording), files_(recording.files.size()) {
  for (const auto& [pid, path] : recording.jit_maps) jit_maps_[pid] = SymbolFile::jit_map(path);
  if (!recording.kallsyms_path.empty()) kernel_ = SymbolFile::kallsyms(recording.kallsyms_path);
}

Place SymbolIndex::user(const Process& process, AddressSpace space, std::uint64_t address) const {
  const Segment* segment = space.find(address);
  if (segment != nullptr && !segment->file->anonymous()) {
    return {segment, of(*segment->file), segment->offset_of(address)};
  }
  const auto jit = jit_maps_.find(process.pid);
  return {segment, jit != jit_maps_.end() ? jit->second.get() : nullptr, address};
}

Place SymbolIndex::kernel(std::uint64_t address) const {
  return {recording_.kernel_space.find(address), kernel_.get(), address};
}

const SymbolFile* SymbolIndex::of(const CodeFile& file) const {
  Slot& slot = files_[file.index()];
  std::call_once(slot.opened, [&] {
    if (!file.local_path().empty()) slot.symbols = SymbolFile::elf(file.local_path(), file.path());
  });
  return slot.symbols.get();
}

}  // namespace itrace::decode
