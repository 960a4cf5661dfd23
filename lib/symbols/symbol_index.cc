#include "lib/symbols/symbol_index.h"

#include <set>

namespace itrace::decode {

SymbolIndex::SymbolIndex(const Recording& recording)
    : recording_(recording), files_(recording.files.size()) {
  // A map was written by the last program that had its pid.
  std::set<std::int32_t> seen;
  for (auto process = recording.processes.rbegin(); process != recording.processes.rend();
       ++process) {
    const auto map = recording.jit_maps.find(process->pid);
    if (map != recording.jit_maps.end() && !process->spaces.empty() &&
        seen.insert(process->pid).second) {
      jit_maps_[&*process] = SymbolFile::jit_map(map->second);
    }
  }
  if (!recording.kallsyms_path.empty()) kernel_ = SymbolFile::kallsyms(recording.kallsyms_path);
}

Place SymbolIndex::user(const Process& process, AddressSpace space, std::uint64_t address) const {
  const Segment* segment = space.find(address);
  if (segment != nullptr && !segment->file->anonymous()) {
    return {segment, of(*segment->file), segment->offset_of(address)};
  }
  const auto jit = jit_maps_.find(&process);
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
