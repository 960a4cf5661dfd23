#include "lib/perf/record.h"

#include <algorithm>
#include <bit>

namespace itrace {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
// Newer than the kernel headers that we build with.
constexpr std::uint64_t kFormatLost = 1 << 4;
constexpr std::uint64_t kBranchCounters = 1 << 19;

void skip_counter_values(FieldReader& fields, std::uint64_t format) {
  const std::uint64_t counters =
      (format & PERF_FORMAT_GROUP) != 0 ? fields.next<std::uint64_t>() : 1;
  fields.take(count_fields(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING),
              kWord);
  fields.take(counters, kWord * (1 + count_fields(format, PERF_FORMAT_ID | kFormatLost)));
}

void skip_branch_stack(FieldReader& fields, std::uint64_t branch_type) {
  const auto branches = fields.next<std::uint64_t>();
  fields.take(count_fields(branch_type, PERF_SAMPLE_BRANCH_HW_INDEX), kWord);
  fields.take(branches, kWord * (3 + count_fields(branch_type, kBranchCounters)));
}

void append_words(std::string& out, std::initializer_list<std::uint64_t> words) {
  for (const std::uint64_t word : words) out += text_of(object_bytes(word));
}

std::string with_its_size(std::string record) {
  perf_event_header header = header_of(bytes_of(record));
  header.size = static_cast<std::uint16_t>(record.size());
  return record.replace(0, sizeof header, text_of(object_bytes(header)));
}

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

void set_build_id(Mmap2Body& body, std::string_view id) {
  body.major = static_cast<std::uint32_t>(std::min<std::size_t>(id.size(), 20));
  id.copy(reinterpret_cast<char*>(&body) + offsetof(Mmap2Body, minor), body.major);
}

SwitchRecord switch_in(Bytes record) {
  const Origin origin = origin_of(record);
  const ThreadBody own{origin.pid, origin.tid};
  const auto other = body_of<ThreadBody>(record);
  const bool out = (header_of(record).misc & PERF_RECORD_MISC_SWITCH_OUT) != 0;
  return {origin.time, out ? own : other, out ? other : own, out, record};
}

std::optional<SampleParts> parse_sample(const perf_event_attr& attr, Bytes record) {
  const std::uint64_t type = attr.sample_type;
  const auto has = [type](std::uint64_t field) { return (type & field) != 0; };
  FieldReader fields{record};
  const auto word = [&] { return fields.next<std::uint64_t>(); };
  const auto position = [&] { return record.size() - fields.rest().size(); };
  SampleParts parts;
  fields.take(1 + count_fields(type, PERF_SAMPLE_IDENTIFIER), kWord);  // And the header.
  if (has(PERF_SAMPLE_IP)) parts.ip = word();
  fields.take(count_fields(type, PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR |
                                     PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU),
              kWord);
  if (has(PERF_SAMPLE_PERIOD)) parts.period = word();
  if (has(PERF_SAMPLE_READ)) skip_counter_values(fields, attr.read_format);
  if (has(PERF_SAMPLE_CALLCHAIN)) {
    parts.callchain_field = position();
    parts.callchain = fields.take(word(), kWord);
  }
  if (has(PERF_SAMPLE_RAW)) parts.raw = fields.take(fields.next<std::uint32_t>());
  if (has(PERF_SAMPLE_BRANCH_STACK)) skip_branch_stack(fields, attr.branch_sample_type);
  if (has(PERF_SAMPLE_REGS_USER)) parts.registers_abi = word();
  if (parts.registers_abi != PERF_SAMPLE_REGS_ABI_NONE) {
    parts.registers = fields.take(count_fields(attr.sample_regs_user, UINT64_MAX), kWord);
  }
  if (has(PERF_SAMPLE_STACK_USER)) {
    parts.stack_field = position();
    const Bytes room = fields.take(word());
    // Its size is odd where it ends with the address space, as a 32-bit program's can.
    if (!room.empty()) parts.stack = room.first(std::min(room.size() / kWord * kWord, word()));
  }
  // Only where nothing lies between, as in this daemon's events.
  if (has(PERF_SAMPLE_CGROUP) && fields.rest().size() == kWord) parts.cgroup_id = word();
  if (!fields.ok()) return std::nullopt;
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

Bytes SampleParts::user_chain() const {
  std::size_t at = 0;
  while (at < callchain.size() && load<std::uint64_t>(callchain, at) != PERF_CONTEXT_USER)
    at += kWord;
  return callchain.subspan(at);
}

Bytes TimedRecord::shortened(std::vector<std::uint8_t>& room) const {
  if (stack_field == 0 && callchain_dropped == 0) return bytes;
  SampleParts parts;
  parts.stack_field = stack_field;
  if (stack_field != 0) parts.stack = bytes.subspan(stack_field + kWord, stack_kept);
  room.resize(size() + callchain_dropped);
  compact_sample(bytes, parts, room);
  if (callchain_dropped == 0) return room;
  // The head moves up, since it is far shorter than the stack.
  const std::uint64_t kept =
      load<std::uint64_t>(bytes, callchain_field) - callchain_dropped / kWord;
  const MutableBytes sample = MutableBytes{room}.subspan(callchain_dropped);
  std::memmove(sample.data(), room.data(), callchain_field + (1 + kept) * kWord);
  store(sample, offsetof(perf_event_header, size), static_cast<std::uint16_t>(sample.size()));
  store(sample, callchain_field, kept);
  return sample;
}

std::string with_chain_alone(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                             std::span<const std::uint64_t> chain) {
  std::string bare{text_of(record.first(parts.callchain_field))};
  append_words(bare, {chain.size()});
  for (const std::uint64_t address : chain) append_words(bare, {address});
  if ((attr.sample_type & PERF_SAMPLE_REGS_USER) != 0)
    append_words(bare, {PERF_SAMPLE_REGS_ABI_NONE});
  if ((attr.sample_type & PERF_SAMPLE_STACK_USER) != 0) append_words(bare, {0});
  return with_its_size(std::move(bare));
}

std::string make_stack_sample(const Origin& origin, const SampleParts& parts) {
  const SampleHead head{{PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER, 0},
                        origin.event_id,
                        parts.ip,
                        origin.pid,
                        origin.tid,
                        origin.time,
                        origin.cpu,
                        0};
  const std::uint64_t room = round_up(parts.stack.size(), kWord);
  std::string sample{text_of(object_bytes(head))};
  // Without a call chain, however empty, perf does not unwind.
  append_words(sample, {1, parts.callchain.empty() ? 0 : parts.callchain.size() / kWord + 1});
  if (!parts.callchain.empty()) append_words(sample, {PERF_CONTEXT_KERNEL});
  sample += text_of(parts.callchain);
  append_words(sample, {parts.registers_abi});
  sample += text_of(parts.registers);
  append_words(sample, {room});
  sample.append(text_of(parts.stack)).append(room - parts.stack.size(), '\0');
  if (room != 0) append_words(sample, {parts.stack.size()});
  return with_its_size(std::move(sample));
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
