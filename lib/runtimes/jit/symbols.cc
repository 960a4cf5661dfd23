#include "lib/runtimes/jit/symbols.h"

#include "lib/base/scratch.h"
#include "lib/base/text.h"

namespace itrace::decode {

void JitSymbols::read() const {
  std::call_once(read_, [this] {
    if (auto dump = map_regular_file(files_.dump)) mapping_ = std::move(*dump);
    log_.read_dump(mapping_.bytes());
    auto map = map_regular_file(files_.map).value_or(Mapping{});
    CodeLog listed;
    listed.read_map(text_of(map.bytes()));
    // A map has no times, but .NET gives up on its dump at the first code that it cannot read.
    if (listed.entries().size() > 2 * log_.entries().size()) {
      mapping_ = std::move(map);
      log_ = std::move(listed);
    }
    functions_ = LazyFunctions{log_.entries().size()};
  });
}

std::uint64_t JitSymbols::position_at(std::uint64_t address, std::uint64_t time) const {
  read();
  const bool timed = files_.monotonic_offset && time != UINT64_MAX;
  const auto index = log_.find(
      address, timed ? time + static_cast<std::uint64_t>(*files_.monotonic_offset) : UINT64_MAX);
  return index ? (*index + 1) << 32 | (address - log_.entries()[*index].start) : 0;
}

const CodeLog::Entry* JitSymbols::entry_at(std::uint64_t position) const {
  read();
  const std::uint64_t index = (position >> 32) - 1;
  return index < log_.entries().size() ? &log_.entries()[index] : nullptr;
}

JitEngine::Name JitSymbols::name_at(std::uint64_t position) const {
  const CodeLog::Entry* entry = entry_at(position);
  return entry != nullptr ? engine_.parse(entry->name) : JitEngine::Name{};
}

const Function* JitSymbols::find(std::uint64_t position) const {
  const CodeLog::Entry* entry = entry_at(position);
  if (entry == nullptr) return nullptr;
  return &functions_.get((position >> 32) - 1, [&] {
    const std::uint64_t start = position >> 32 << 32;
    return std::make_unique<LazyFunctions::Entry>(RawSymbol{.start = start,
                                                            .end = start + entry->size,
                                                            .name = entry->name,
                                                            .language = engine_.language},
                                                  name_at(position).function);
  });
}

const std::vector<SourceFrame>& JitSymbols::source(std::uint64_t position) const {
  const CodeLog::Entry* entry = entry_at(position);
  const std::lock_guard lock{mutex_};
  const auto [place, is_new] = sources_.try_emplace(position);
  if (is_new && entry != nullptr) {
    const CodeLog::Line line = log_.line_at(*entry, position & UINT32_MAX);
    const std::string_view file = name_at(position).file;
    place->second.push_back({"", printable(line.number != 0 ? line.file : file), line.number});
  }
  return place->second;
}

}  // namespace itrace::decode
