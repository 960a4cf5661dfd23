#include "lib/runtimes/jit/code_log.h"

#include <algorithm>

#include "lib/base/text.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kMostEntries = 4'000'000;
constexpr std::uint64_t kBlockBytes = 16384;
// In all blocks together.
constexpr std::size_t kMostListed = 2 * kMostEntries;
constexpr std::uint64_t kLongestFunction = 64 << 20;

// Those of perf's jitdump-specification.txt.
struct FileHeader {
  std::uint32_t magic, version, size, machine, padding, pid;
  std::uint64_t time, flags;
};
struct RecordHeader {
  enum Kind : std::uint8_t { kLoad, kMove, kLines };
  std::uint32_t kind, size;
  std::uint64_t time;
};
struct Load {  // The name and the code follow.
  std::uint32_t pid, tid;
  std::uint64_t address, code_address, size, index;
};
struct Move {
  std::uint32_t pid, tid;
  std::uint64_t address, old_address, new_address, size, index;
};
struct LineEntry {  // The file's name follows.
  std::uint64_t address;
  std::int32_t line, column;
};

std::optional<std::uint64_t> take_hex(std::string_view& line) {
  std::string_view word = take(line, ' ');
  if (word.starts_with("0x")) word.remove_prefix(2);
  return parse_number<std::uint64_t>(word, 16);
}

}  // namespace

void CodeLog::end(std::map<std::uint64_t, std::size_t>::iterator live, std::uint64_t time) {
  entries_[live->second].until = time;
  live_.erase(live);
}

void CodeLog::add(const Entry& entry) {
  const std::uint64_t last = entry.start + entry.size - 1;
  if (entry.size == 0 || entry.size > kLongestFunction || last < entry.start ||
      entry.name.empty() || entries_.size() == kMostEntries || listed_ > kMostListed)
    return;
  auto next = live_.lower_bound(entry.start);
  if (next != live_.begin() &&
      entry.start - std::prev(next)->first < entries_[std::prev(next)->second].size)
    --next;
  while (next != live_.end() && next->first <= last) end(next++, entry.from);
  live_[entry.start] = entries_.size();
  for (std::uint64_t block = entry.start / kBlockBytes; block <= last / kBlockBytes;
       ++block, ++listed_)
    by_block_[block].push_back(static_cast<std::uint32_t>(entries_.size()));
  entries_.push_back(entry);
}

// "START SIZE NAME".
void CodeLog::read_map(std::string_view text) {
  while (!text.empty()) {
    std::string_view line = take(text, '\n');
    const auto start = take_hex(line);
    const auto size = take_hex(line);
    if (start && size) add({*start, *size, trim(line)});
  }
}

void CodeLog::read_dump(Bytes file) {
  constexpr std::uint32_t kMagic = 0x4a695444;
  constexpr std::uint32_t kV8Padding = 0xdeadbeef;
  constexpr std::uint64_t kCountsCycles = 1;
  const auto header = load<FileHeader>(file, 0);
  if (header.magic != kMagic || header.size > file.size()) return;
  // V8 allows for the ELF header that `perf inject` puts before each function.
  line_shift_ = header.padding == kV8Padding ? 0x40 : 0;
  Bytes lines;
  for (Bytes rest = file.subspan(header.size);;) {
    const auto record = load<RecordHeader>(rest, 0);
    if (record.size < sizeof record || rest.size() < sizeof record) return;
    // A writer's buffer may hold the end of the last function's code.
    const Bytes body =
        rest.first(std::min<std::size_t>(record.size, rest.size())).subspan(sizeof record);
    rest = rest.subspan(sizeof record + body.size());
    const std::uint64_t time = (header.flags & kCountsCycles) != 0 ? 0 : record.time;
    if (record.kind == RecordHeader::kLines) {
      lines = body;
    } else if (const auto code = load<Load>(body, 0); record.kind == RecordHeader::kLoad) {
      const std::string_view name = load_string(body, sizeof code);
      if (sizeof code + name.size() < body.size())
        add({code.code_address, code.size, name, time, UINT64_MAX,
             load<std::uint64_t>(lines, 0) == code.code_address ? lines : Bytes{}});
      lines = {};

    } else if (const auto move = load<Move>(body, 0);
               record.kind == RecordHeader::kMove && live_.contains(move.old_address)) {
      Entry moved = entries_[live_.at(move.old_address)];
      end(live_.find(move.old_address), time);
      moved.start = move.new_address;
      moved.from = time;
      add(moved);
    }
  }
}

std::optional<std::size_t> CodeLog::find(std::uint64_t address, std::uint64_t time) const {
  const auto block = by_block_.find(address / kBlockBytes);
  if (block == by_block_.end()) return std::nullopt;
  const auto found =
      std::find_if(block->second.rbegin(), block->second.rend(), [&](std::uint32_t index) {
        const Entry& entry = entries_[index];
        return address - entry.start < entry.size && entry.from <= time &&
               (time < entry.until || entry.until == UINT64_MAX);
      });
  return found != block->second.rend() ? std::optional<std::size_t>{*found} : std::nullopt;
}

// The list begins with the address that the code had first, and a count.
CodeLog::Line CodeLog::line_at(const Entry& entry, std::uint64_t offset) const {
  const std::uint64_t start = load<std::uint64_t>(entry.lines, 0) + line_shift_;
  Line line;
  std::string_view file;
  std::size_t at = 16;
  for (auto left = load<std::uint64_t>(entry.lines, 8);
       left != 0 && at + sizeof(LineEntry) < entry.lines.size(); --left) {
    const auto next = load<LineEntry>(entry.lines, at);
    const std::string_view name = load_string(entry.lines, at + sizeof next);
    if (name != "\xff") file = name;  // That stands for the same again.
    if (next.address - start > entry.size) return {};
    if (next.address - start > offset) break;
    line = {file, std::max(next.line, 0)};
    at += sizeof next + name.size() + 1;
  }
  // Some versions of V8 write a file's name after they have freed it.
  return printable(line.file) == line.file ? line : Line{};
}

}  // namespace itrace::decode
