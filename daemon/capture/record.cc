#include "daemon/capture/record.h"

#include <algorithm>
#include <bit>

namespace itrace {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

// Reads fields in order, and remembers having run off the end.
class Cursor {
 public:
  Cursor(Bytes bytes, std::size_t at) : bytes_(bytes), at_(at), ok_(at <= bytes.size()) {}

  Bytes take(std::uint64_t count, std::size_t unit = 1) {
    ok_ = ok_ && count <= (bytes_.size() - at_) / unit;
    if (!ok_) return {};
    at_ += count * unit;
    return bytes_.subspan(at_ - count * unit, count * unit);
  }
  template <typename T = std::uint64_t>
  T number() {
    return load<T>(take(sizeof(T)), 0);
  }
  std::size_t at() const { return at_; }
  bool ok() const { return ok_; }

 private:
  Bytes bytes_;
  std::size_t at_;
  bool ok_;
};

}  // namespace

perf_event_attr base_attr(std::uint32_t type, std::uint64_t config) {
  perf_event_attr attr{};
  attr.size = kAttrSize;
  attr.type = type;
  attr.config = config;
  attr.sample_period = 1;
  attr.sample_type = kCommonSampleType;
  attr.sample_id_all = 1;
  attr.disabled = 1;
  return attr;
}

perf_event_attr attr_from(std::string_view bytes) {
  perf_event_attr attr{};
  bytes.copy(reinterpret_cast<char*>(&attr), kAttrSize);
  return attr;
}

Origin origin_of(Bytes record) {
  if (header_of(record).type != PERF_RECORD_SAMPLE) {
    return load<Origin>(record, record.size() - sizeof(Origin));
  }
  const auto head = load<SampleHead>(record, 0);
  return {head.pid, head.tid, head.time, head.cpu, 0, head.event_id};
}

std::optional<SampleParts> parse_sample(const perf_event_attr& attr, Bytes record) {
  const auto has = [&](std::uint64_t field) { return (attr.sample_type & field) != 0; };
  Cursor cursor{record, sizeof(SampleHead)};
  SampleParts parts;
  if (has(PERF_SAMPLE_PERIOD)) cursor.number();
  if (has(PERF_SAMPLE_CALLCHAIN)) {
    parts.callchain_field = cursor.at();
    parts.callchain = cursor.take(cursor.number(), kWord);
  }
  if (has(PERF_SAMPLE_RAW)) parts.raw = cursor.take(cursor.number<std::uint32_t>());
  if (has(PERF_SAMPLE_REGS_USER)) parts.registers_abi = cursor.number();
  if (parts.registers_abi != 0) {
    const auto count = static_cast<std::uint64_t>(std::popcount(attr.sample_regs_user));
    parts.registers = cursor.take(count, kWord);
  }
  if (has(PERF_SAMPLE_STACK_USER)) {
    parts.stack_field = cursor.at();
    const Bytes room = cursor.take(cursor.number());
    if (room.size() % kWord != 0) return std::nullopt;
    if (!room.empty()) parts.stack = room.first(std::min(room.size(), cursor.number()));
  }
  if (has(PERF_SAMPLE_CGROUP)) parts.cgroup_id = cursor.number();
  if (!cursor.ok()) return std::nullopt;
  return parts;
}

std::size_t compacted_size(std::size_t stack_field, std::size_t stack_size) {
  return stack_field + kWord + (stack_size == 0 ? 0 : round_up(stack_size, kWord) + kWord);
}

std::size_t compact_sample(Bytes record, const SampleParts& parts, MutableBytes out) {
  if (parts.stack_field == 0) {
    std::copy(record.begin(), record.end(), out.last(record.size()).begin());
    return record.size();
  }
  const std::uint64_t room = round_up(parts.stack.size(), kWord);
  const std::size_t size = compacted_size(parts.stack_field, room);
  out = out.last(size);
  std::memcpy(out.data(), record.data(), parts.stack_field);
  store(out, offsetof(perf_event_header, size), static_cast<std::uint16_t>(size));
  store(out, parts.stack_field, room);
  if (room != 0) {
    store(out, size - 2 * kWord, std::uint64_t{0});
    std::memcpy(&out[parts.stack_field + kWord], parts.stack.data(), parts.stack.size());
    store(out, size - kWord, std::uint64_t{parts.stack.size()});
  }
  return size;
}

void append_record(std::string& out, std::uint32_t type, std::uint16_t misc, Bytes body,
                   std::optional<std::string_view> text, const Origin& origin) {
  const std::size_t text_size = text ? round_up(text->size() + 1, kWord) : 0;
  const std::size_t size = sizeof(perf_event_header) + body.size() + text_size + sizeof origin;
  out += text_of(object_bytes(perf_event_header{type, misc, static_cast<std::uint16_t>(size)}));
  out += text_of(body);
  if (text) out.append(*text).append(text_size - text->size(), '\0');
  out += text_of(object_bytes(origin));
}

}  // namespace itrace
