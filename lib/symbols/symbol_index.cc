#include "lib/symbols/symbol_index.h"

#include <elf.h>
#include <algorithm>

namespace itrace::decode {

namespace {

constexpr std::size_t kMaxInner = 256;

// Code is saved from memory only where no file is mapped. A file whose place it has taken may yet
// be its source.
bool describes(const Segment& segment, const Process& process, std::uint64_t address) {
  constexpr std::size_t kCompared = 16;
  const CodeFile& file = *segment.file;
  if (file.anonymous() || (file.path().starts_with("/memfd:") && file.bytes().empty()))
    return false;
  Bytes saved = segment.executable ? process.memory.from(address) : Bytes{};
  if (saved.empty() || file.bytes().empty()) return true;
  saved = saved.first(std::min(saved.size(), kCompared));
  const std::uint64_t offset =
      std::min<std::uint64_t>(segment.offset_of(address), file.bytes().size());
  return text_of(file.bytes().subspan(offset)).starts_with(text_of(saved));
}

}  // namespace

SymbolIndex::SymbolIndex(const Recording& recording, Runtimes runtimes, SymbolCache* cache)
    : recording_(recording),
      runtimes_(std::move(runtimes)),
      files_(recording.files.size()),
      cache_(cache),
      named_(recording.named_frames) {
  if (recording.kallsyms_path.empty()) return;
  std::unique_ptr<SymbolFile>& kernel =
      cache != nullptr ? cache->use(recording.kallsyms_path).symbols : own_kernel_;
  if (!kernel) kernel = SymbolFile::kallsyms(recording.kallsyms_path);
  kernel_ = kernel.get();
}

Place SymbolIndex::user(const Process& process, AddressSpace space, std::uint64_t address,
                        Time time) const {
  const Segment* segment = space.find(address);
  const bool in_file = segment != nullptr && describes(*segment, process, address);
  if (const Bytes file = in_file ? segment->file->bytes() : Bytes{}; !file.empty()) {
    if (text_of(file).starts_with(ELFMAG))
      return {segment, of(*segment->file), segment->offset_of(address)};
    const Inner& inner = inner_of(*segment);
    return {segment, inner.symbols.get(), segment->offset_of(address) - inner.start};
  }
  for (const auto& runtime : runtimes_) {
    const SymbolFile* names = runtime->names_of_made_code(process);
    const std::uint64_t position = names != nullptr ? names->position_at(address, time) : 0;
    // .NET also names the code that it maps from files of its own format.
    if (names != nullptr && (!in_file || names->find(position) != nullptr))
      return {segment, names, position, true};
  }
  return in_file ? Place{segment, nullptr, segment->offset_of(address)}
                 : Place{segment, nullptr, address, true};
}

// Its header is on the nearest page before its code that has one.
const SymbolIndex::Inner& SymbolIndex::inner_of(const Segment& segment) const {
  const Bytes file = segment.file->bytes();
  const std::lock_guard lock{inner_mutex_};
  const auto [entry, is_new] = inner_.try_emplace({segment.file, segment.file_offset});
  Inner& inner = entry->second;
  if (!is_new || inner_.size() > kMaxInner) return inner;
  inner.start = std::min<std::uint64_t>(segment.file_offset, file.size()) / kPageSize * kPageSize;
  while (inner.start != 0 && !text_of(file.subspan(inner.start)).starts_with(ELFMAG))
    inner.start -= kPageSize;
  // Linkers put the section headers last.
  const Bytes rest = file.subspan(inner.start);
  const auto header = load<Elf64_Ehdr>(rest, 0);
  const std::uint64_t size = header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize;
  if (inner.start != 0 && size <= rest.size())
    inner.symbols =
        SymbolFile::elf_image(std::string{text_of(rest.first(size))}, segment.file->path());
  return inner;
}

Bytes SymbolIndex::code(const Process& process, AddressSpace space, std::uint64_t address) const {
  const Segment* segment = space.find(address);
  if (segment == nullptr || !segment->executable) return {};
  const Bytes file = describes(*segment, process, address) ? segment->file->bytes() : Bytes{};
  const std::uint64_t offset = segment->offset_of(address);
  if (offset >= file.size()) return process.memory.from(address);
  return file.subspan(offset, std::min(file.size() - offset, segment->end - address));
}

Bytes SymbolIndex::data(const Process& process, AddressSpace space, std::uint64_t address) const {
  if (const Bytes saved = process.memory.from(address); !saved.empty()) return saved;
  // Only code is known to be mapped. A file's constants lie beside its code.
  std::vector<const Segment*> code = space.segments();
  std::erase_if(code, [](const Segment* segment) { return !segment->executable; });
  const auto above = std::partition_point(
      code.begin(), code.end(), [&](const Segment* segment) { return segment->start <= address; });
  for (auto near = above - (above != code.begin() ? 1 : 0); near != code.end() && near <= above;
       ++near) {
    const SymbolFile* file = of(*(*near)->file);
    if (file == nullptr) continue;
    // The first page may be shared with other data, and the kernel maps a program's first segment
    // as long as all together.
    std::uint64_t probe =
        (*near)->start + ((*near)->end - (*near)->start - 1) / kPageSize * kPageSize;
    if (!file->linked_address((*near)->offset_of(probe))) probe = (*near)->start;
    const auto linked = file->linked_address((*near)->offset_of(probe));
    if (const Bytes found = linked ? file->constants_at(address - probe + *linked) : Bytes{};
        !found.empty())
      return found;
  }
  return {};
}

Place SymbolIndex::kernel(std::uint64_t address) const {
  const Segment* segment = recording_.kernel_space.find(address);
  // BPF code lies between the modules. If it is newer than the symbols, a module's last would claim
  // it.
  const Function* function = segment == nullptr && recording_.manifest && kernel_ != nullptr
                                 ? kernel_->find(address)
                                 : nullptr;
  const bool foreign = function != nullptr && !function->symbol().starts_with("bpf_");
  return {segment, foreign ? nullptr : kernel_, address};
}

const SymbolFile* SymbolIndex::of(const CodeFile& file) const {
  Slot& slot = files_[file.index()];
  std::call_once(slot.opened, [&] {
    if (file.local_path().empty()) return;
    SymbolCache::Entry* kept = cache_ != nullptr ? &cache_->use(file.local_path()) : nullptr;
    std::unique_ptr<SymbolFile>& symbols = kept != nullptr ? kept->symbols : slot.own;
    if (!symbols) {
      if (kept != nullptr)
        kept->file = std::make_unique<CodeFile>(
            0, file.path(), "", std::vector<CodeFile::Candidate>{{file.local_path()}});
      symbols = SymbolFile::elf(file.local_path(), file.path());
      for (const auto& runtime : runtimes_)
        runtime->extend(kept != nullptr ? *kept->file : file, symbols);
    }
    slot.symbols = symbols.get();
  });
  return slot.symbols;
}

}  // namespace itrace::decode
