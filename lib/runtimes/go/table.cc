#include "lib/runtimes/go/table.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>

namespace itrace::decode {
namespace {

// An entry's fields of 32 bits.
enum Field : std::uint8_t {
  kName = 0,
  kFrameSizes = 3,
  kFiles,
  kLines,
  kValueTables,
  kUnit,
  kFlags
};

constexpr std::size_t kInlineIndexes = 2;  // Among its tables of values.
constexpr std::size_t kInlineTree = 3;     // Among its data.
constexpr std::size_t kDeepestInlining = 64;
constexpr std::size_t kLongestValueTable = 1 << 20;

Bytes from(Bytes bytes, std::uint64_t offset) {
  return bytes.subspan(std::min<std::uint64_t>(offset, bytes.size()));
}

// The offsets of the five parts follow the counts, and from 1.18 the address of the text.
std::uint64_t offset_of_part(Bytes table, std::size_t part) {
  return load<std::uint64_t>(table, (GoTable::version_of(table) == 116 ? 24 : 32) + 8 * part);
}

}  // namespace

int GoTable::version_of(Bytes table) {
  // After the mark come two zeros, and the sizes of the shortest instruction and of a pointer.
  switch (load<std::uint64_t>(table, 0)) {
    case 0x08010000'fffffffa:
      return 116;
    case 0x08010000'fffffff0:
      return 118;
    case 0x08010000'fffffff1:
      return 120;
    default:
      return 0;
  }
}

std::uint64_t GoTable::offset_of_names(Bytes table) { return offset_of_part(table, 0); }

GoTable::GoTable(Bytes table, Surroundings around)
    : table_(table),
      around_(std::move(around)),
      version_(version_of(table)),
      names_(from(table, offset_of_part(table, 0))),
      units_(from(table, offset_of_part(table, 1))),
      files_(from(table, offset_of_part(table, 2))),
      values_(from(table, offset_of_part(table, 3))),
      functions_(std::min<std::uint64_t>(offset_of_part(table, 4), table.size())) {
  if (version_ != 0)
    count_ = std::min(load<std::uint64_t>(table, 8), (table.size() - functions_) / 8);
}

std::uint64_t GoTable::listed(std::size_t index, bool start) const {
  if (version_ == 116) {
    const std::size_t place = functions_ + 16 * index;
    return start ? around_.pointer_at(around_.address + place)
                 : load<std::uint64_t>(table_, place + 8);
  }
  const std::size_t place = functions_ + 8 * index;
  return start ? around_.text + load<std::uint32_t>(table_, place)
               : load<std::uint32_t>(table_, place + 4);
}

std::optional<std::size_t> GoTable::index_at(std::uint64_t address) const {
  if (count_ == 0 || address < listed(0, true) || address >= listed(count_, true))
    return std::nullopt;
  std::size_t low = 0;
  for (std::size_t high = count_; high - low > 1;) {
    const std::size_t middle = low + (high - low) / 2;
    (listed(middle, true) <= address ? low : high) = middle;
  }
  return low;
}

std::uint32_t GoTable::field(const Entry& entry, std::size_t index) const {
  // 1.20 has put the first line before the flags.
  return load<std::uint32_t>(
      table_, entry.fields + 4 * (index + (version_ == 120 && index >= kFlags ? 1 : 0)));
}

GoTable::Entry GoTable::entry(std::size_t index) const {
  constexpr std::uint32_t kWritesSp = 2 << 8;
  Entry entry{listed(index, true),
              listed(index + 1, true),
              {},
              false,
              0,
              functions_ + listed(index, false) + (version_ == 116 ? 8 : 4)};
  entry.name = load_string(names_, field(entry, kName));
  entry.writes_sp = (field(entry, kFlags) & kWritesSp) != 0;
  entry.role = static_cast<std::uint8_t>(field(entry, kFlags));
  return entry;
}

// Pairs of steps in the value, which starts at -1, and in the address.
std::optional<std::int32_t> GoTable::value_at(std::uint32_t offset, const Entry& entry,
                                              std::uint64_t address) const {
  if (offset == 0) return std::nullopt;
  const Bytes steps = from(values_, offset);
  google::protobuf::io::CodedInputStream stream{
      steps.data(), static_cast<int>(std::min(steps.size(), kLongestValueTable))};
  std::uint32_t value = UINT32_MAX;
  std::uint32_t step = 0;
  std::uint32_t length = 0;
  for (std::uint64_t end = entry.start; stream.ReadVarint32(&step) &&
                                        (step != 0 || end == entry.start) &&
                                        stream.ReadVarint32(&length);) {
    value += (step >> 1) ^ -(step & 1);
    end += length;
    if (address < end) return static_cast<std::int32_t>(value);
  }
  return std::nullopt;
}

std::optional<std::int32_t> GoTable::frame_size(const Entry& entry, std::uint64_t address) const {
  const auto size = value_at(field(entry, kFrameSizes), entry, address);
  return size >= 0 ? size : std::nullopt;
}

// The offsets of its tables of values follow the flags, and then those of its data.
Bytes GoTable::inlined_calls(const Entry& entry) const {
  const std::size_t tables = field(entry, kValueTables);
  if (tables <= kInlineIndexes || field(entry, kFlags) >> 24 <= kInlineTree) return {};
  if (version_ == 116) {
    const std::uint64_t data =
        round_up(around_.address + entry.fields + 4 * (kFlags + 1 + tables), 8);
    return around_.bytes_at(around_.pointer_at(data + 8 * kInlineTree));
  }
  const std::uint32_t offset = field(entry, kFlags + 1 + tables + kInlineTree);
  return offset != UINT32_MAX && around_.function_data != 0
             ? around_.bytes_at(around_.function_data + offset)
             : Bytes{};
}

std::vector<GoTable::Level> GoTable::source(const Entry& entry, std::uint64_t address) const {
  const Bytes calls = inlined_calls(entry);
  // In each call, its name is followed by an instruction of its caller at the same line.
  const std::size_t call_size = version_ == 120 ? 16 : 20;
  const std::size_t name_place = version_ == 120 ? 4 : 12;
  std::vector<Level> levels;
  while (true) {
    Level& level = levels.emplace_back();
    if (const int file = value_at(field(entry, kFiles), entry, address).value_or(-1); file >= 0) {
      const std::size_t place = 4 * (field(entry, kUnit) + static_cast<std::size_t>(file));
      level.file = load_string(files_, load<std::uint32_t>(units_, place));
    }
    level.line = std::max(value_at(field(entry, kLines), entry, address).value_or(0), 0);
    const int index =
        calls.empty()
            ? -1
            : value_at(field(entry, kFlags + 1 + kInlineIndexes), entry, address).value_or(-1);
    if (index < 0 || levels.size() == kDeepestInlining) return levels;
    const std::size_t place = call_size * static_cast<std::size_t>(index) + name_place;
    level.inlined = load_string(names_, load<std::uint32_t>(calls, place));
    address = entry.start + load<std::uint32_t>(calls, place + 4);
  }
}

}  // namespace itrace::decode
