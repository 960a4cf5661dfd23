#include "lib/runtimes/go/symbols.h"

#include <elf.h>

#include <algorithm>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

constexpr unsigned kFramePointer = 6;
constexpr unsigned kStackPointer = 7;
constexpr unsigned kReturnAddress = 16;

// As Go prints it: "main.Sum[...]" for a generic function.
std::string as_printed(std::string_view name) {
  const std::size_t open = name.find('[');
  const std::size_t close = name.rfind(']');
  if (open == std::string_view::npos || close == std::string_view::npos || close < open)
    return std::string{name};
  return std::string{name.substr(0, open)}.append("[...").append(name.substr(close));
}

FrameRule rule_of(const GoTable::Entry& entry, std::int32_t frame_size) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return entry.name.starts_with("runtime.") &&
           std::ranges::count(names, entry.name.substr(8)) != 0;
  };
  FrameRule rule;
  rule.base_register = kStackPointer;
  rule.base_offset = frame_size + 8L;
  rule.return_register = kReturnAddress;
  // After mcall, the thread's goroutine is soon another.
  rule.outermost = is({"goexit", "mstart", "rt0_go", "mcall"});
  rule.injected = is({"sigpanic", "asyncPreempt", "debugCallV2"});
  rule.leaves_goroutine = is({"systemstack", "asmcgocall", "morestack"});
  // cgocallback lays out its frame so that the size holds on both stacks.
  const bool moves =
      rule.leaves_goroutine || (entry.writes_sp && frame_size > 0 && !is({"cgocallback"}));
  if (moves) {
    rule.base_register = kFramePointer;
    rule.base_offset = 16;
  }
  rule.has_frame_pointer = moves || frame_size > 0;
  rule.saved.push_back({kReturnAddress, -8, {}});
  if (rule.has_frame_pointer) rule.saved.push_back({kFramePointer, -16, {}});
  return rule;
}

}  // namespace

// The table has no section of its own if the system's linker has made a position-independent file.
// But the runtime's description of its module always points to it.
GoSymbols::GoSymbols(Bytes file, ElfLayout layout, std::unique_ptr<SymbolFile> elf)
    : file_(file), layout_(std::move(layout)), elf_(std::move(elf)) {
  const auto add_relocations = [&](const char* name) {
    const ElfLayout::Section* section = layout_.section(name);
    for (std::size_t at = 0; section != nullptr && at < section->content.size();
         at += sizeof(Elf64_Rela)) {
      const auto entry = load<Elf64_Rela>(section->content, at);
      if (entry.r_info == R_X86_64_RELATIVE)
        relocations_.emplace_back(entry.r_offset, entry.r_addend);
    }
  };
  add_relocations(".rela");
  add_relocations(".rela.dyn");
  std::sort(relocations_.begin(), relocations_.end());
  for (const char* name : {".go.module", ".noptrdata"}) {
    const ElfLayout::Section* section = layout_.section(name);
    for (std::size_t at = 0; section != nullptr && at < section->content.size(); at += 8) {
      if (try_module(section->address + at)) return;
    }
  }
}

// It is a runtime.moduledata, in which 1.20 has added two words before the types.
bool GoSymbols::try_module(std::uint64_t address) {
  constexpr std::uint64_t kText = 22;
  constexpr std::uint64_t kTypes = 35;
  const auto word = [&](std::uint64_t index) { return pointer_at(address + 8 * index); };
  const Bytes table = bytes_at(word(0));
  const int version = GoTable::version_of(table);
  if (version == 0 || word(1) != word(0) + GoTable::offset_of_names(table)) return false;
  const std::uint64_t types = kTypes + (version == 120 ? 2 : 0);
  types_ = word(types);
  types_end_ = word(types + 1);
  table_.emplace(table, GoTable::Surroundings{word(0), word(kText), word(types + 3),
                                              [this](std::uint64_t at) { return bytes_at(at); },
                                              [this](std::uint64_t at) { return pointer_at(at); }});
  functions_ = LazyFunctions{table_->size()};
  for (std::size_t index = 0; index < table_->size() && !wrapper_role_; ++index) {
    if (const auto entry = table_->entry(index); entry.name == "runtime.deferreturn")
      wrapper_role_ = entry.role;
  }
  return true;
}

Bytes GoSymbols::bytes_at(std::uint64_t address) const {
  for (const ElfLayout::Load& part : layout_.loads) {
    if (address != 0 && address - part.address < part.file_size)
      return file_.subspan(part.file_offset, part.file_size).subspan(address - part.address);
  }
  return {};
}

std::uint64_t GoSymbols::pointer_at(std::uint64_t address) const {
  const auto found = std::lower_bound(relocations_.begin(), relocations_.end(),
                                      std::pair{address, std::uint64_t{0}});
  return found != relocations_.end() && found->first == address
             ? found->second
             : load<std::uint64_t>(bytes_at(address), 0);
}

std::optional<std::uint64_t> GoSymbols::linked_address(std::uint64_t position) const {
  for (const ElfLayout::Load& part : layout_.loads) {
    if (part.executable && position - part.file_offset < part.file_size)
      return part.address + position - part.file_offset;
  }
  return std::nullopt;
}

// Go's own linker lists the C code that it has linked too, with no more than names.
std::optional<std::size_t> GoSymbols::index_of(std::uint64_t position) const {
  const auto address = linked_address(position);
  const auto index = table_ && address ? table_->index_at(*address) : std::nullopt;
  return table_ && address && index && table_->frame_size(table_->entry(*index), *address)
             ? index
             : std::nullopt;
}

const Function* GoSymbols::find(std::uint64_t position) const {
  const auto index = index_of(position);
  if (!index || !table_) return elf_->find(position);
  return &functions_.get(*index, [&, &table = *table_] {
    const GoTable::Entry entry = table.entry(*index);
    const std::uint64_t shift = position - linked_address(position).value_or(0);
    return std::make_unique<LazyFunctions::Entry>(RawSymbol{.start = entry.start + shift,
                                                            .end = entry.end + shift,
                                                            .name = "[go]",
                                                            .language = kGoLanguage},
                                                  as_printed(entry.name));
  });
}

const std::vector<SourceFrame>& GoSymbols::source(std::uint64_t position) const {
  const std::lock_guard lock{mutex_};
  if (const auto known = sources_.find(position); known != sources_.end()) return known->second;
  const auto index = index_of(position);
  if (!index || !table_) return elf_->source(position);
  std::vector<SourceFrame>& frames = sources_[position];
  for (const GoTable::Level& level :
       table_->source(table_->entry(*index), linked_address(position).value_or(0)))
    frames.push_back({printable(as_printed(level.inlined)), printable(level.file), level.line});
  return frames;
}

const FrameRule* GoSymbols::frame_rule(std::uint64_t position) const {
  const auto index = index_of(position);
  if (!index || !table_) return elf_->frame_rule(position);
  const GoTable::Entry entry = table_->entry(*index);
  // The unwinder knows the return from a signal by its instructions.
  if (entry.name.starts_with("runtime.sigreturn")) return nullptr;
  const std::lock_guard lock{mutex_};
  return &rules_
              .try_emplace(
                  position,
                  rule_of(
                      entry,
                      table_->frame_size(entry, linked_address(position).value_or(0)).value_or(0)))
              .first->second;
}

bool GoSymbols::is_wrapper(std::uint64_t position) const {
  const auto index = index_of(position);
  return index && table_ && wrapper_role_ != 0 && table_->entry(*index).role == wrapper_role_;
}

// Its name has a byte of flags and its length first, and may be shared with that of its pointer.
std::optional<GoSymbols::Type> GoSymbols::type_at(std::uint64_t address) const {
  constexpr std::uint8_t kExtraStar = 2;
  if (address < types_ || address >= types_end_) return std::nullopt;
  const Bytes type = bytes_at(address);
  const Bytes name = bytes_at(types_ + load<std::uint32_t>(type, 40));
  const std::size_t length = load<std::uint8_t>(name, 1);
  const std::size_t star = (load<std::uint8_t>(type, 20) & kExtraStar) != 0 ? 1 : 0;
  const bool has_name = length > star && length < 128 && name.size() >= length + 2;
  return Type{load<std::uint8_t>(type, 23) & 31, load<std::uint64_t>(type, 0),
              has_name ? text_of(name.subspan(2 + star, length - star)) : ""};
}

}  // namespace itrace::decode
