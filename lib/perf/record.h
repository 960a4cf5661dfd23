// The layout of the kernel's records. Where a function takes no attr, it is for events with this
// daemon's common sample type; fields.h reads those of any event.
#pragma once

#include <linux/perf_event.h>

#include <bit>
#include <optional>
#include <string>

#include <vector>
#include "lib/base/bytes.h"

namespace itrace {

// Every event has these, and sample_id_all, so that each record's origin is at a fixed place.
inline constexpr std::uint64_t kCommonSampleType =
    PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;

// perf 6.1 refuses a file whose attrs are larger, and newer kernel headers make them so.
inline constexpr std::uint32_t kAttrSize = 128;

// A disabled event with the common sample type.
perf_event_attr base_attr(std::uint32_t type, std::uint64_t config);
inline Bytes attr_bytes(const perf_event_attr& attr) { return object_bytes(attr).first(kAttrSize); }
perf_event_attr attr_from(std::string_view bytes);
inline bool is_bpf_output(const perf_event_attr& attr) {
  return attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_BPF_OUTPUT;
}

// How the TSC becomes the perf clock.
struct TimeConversion {
  std::uint64_t shift = 0;
  std::uint64_t multiplier = 0;
  std::uint64_t zero = 0;
  bool valid = false;

  std::uint64_t to_ns(std::uint64_t tsc) const {
    const std::uint64_t low = tsc & ((std::uint64_t{1} << shift) - 1);
    return zero + (tsc >> shift) * multiplier + (low * multiplier >> shift);
  }
};

inline std::uint64_t read_tsc() { return __builtin_ia32_rdtsc(); }

// How many of the fields in `mask` an attr's `bits` ask for.
inline std::size_t count_fields(std::uint64_t bits, std::uint64_t mask) {
  return static_cast<std::size_t>(std::popcount(bits & mask));
}

// Reads fields one after another. Past the end it gives zeros and empty bytes, and is not ok().
class FieldReader {
 public:
  explicit FieldReader(Bytes bytes) : rest_(bytes) {}

  Bytes take(std::uint64_t count, std::uint64_t unit = 1) {
    if (count > rest_.size() / unit) {
      ok_ = false;
      rest_ = {};
      return {};
    }
    const Bytes taken = rest_.first(count * unit);
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  template <typename T>
  T next() {
    return load<T>(take(sizeof(T)), 0);
  }
  // A length of 32 bits, and that much padded text.
  std::string_view string() { return load_string(take(next<std::uint32_t>()), 0); }

  Bytes rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  Bytes rest_;
  bool ok_ = true;
};

// The end of every record that is not a sample.
struct Origin {
  std::int32_t pid = 0;  // -1 once the task has been reaped.
  std::int32_t tid = 0;
  std::uint64_t time = 0;
  std::uint32_t cpu = 0;
  std::uint32_t reserved = 0;
  std::uint64_t event_id = 0;
};

// The start of every sample.
struct SampleHead {
  perf_event_header header;
  std::uint64_t event_id;
  std::uint64_t ip;
  std::int32_t pid;
  std::int32_t tid;
  std::uint64_t time;
  std::uint32_t cpu;
  std::uint32_t reserved;
};

// The bodies of records, which follow the header.
struct TaskBody {  // FORK and EXIT
  std::int32_t pid;
  std::int32_t parent_pid;
  std::int32_t tid;
  std::int32_t parent_tid;
  std::uint64_t time;
};

struct ThreadBody {  // COMM before the name, ITRACE_START, and the other side of a SWITCH_CPU_WIDE
  std::int32_t pid;
  std::int32_t tid;
};

struct Mmap2Body {  // The path follows.
  std::int32_t pid;
  std::int32_t tid;
  std::uint64_t start;
  std::uint64_t length;
  std::uint64_t offset;
  // In build-id form these 24 bytes are a length, three of padding, and the id.
  std::uint32_t major;
  std::uint32_t minor;
  std::uint64_t inode;
  std::uint64_t generation;
  std::uint32_t protection;
  std::uint32_t flags;
};

struct MmapBody {  // The path follows.
  std::int32_t pid;
  std::int32_t tid;
  std::uint64_t start;
  std::uint64_t length;
  std::uint64_t offset;
};

struct AuxBody {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t flags;
};

struct LostBody {
  std::uint64_t event_id;
  std::uint64_t count;
};

// Puts `body` in build-id form, for a record with PERF_RECORD_MISC_MMAP_BUILD_ID.
void set_build_id(Mmap2Body& body, std::string_view id);

inline perf_event_header header_of(Bytes record) { return load<perf_event_header>(record, 0); }

template <typename Body>
Body body_of(Bytes record) {
  return load<Body>(record, sizeof(perf_event_header));
}

template <typename Body>
std::string_view text_after(Bytes record) {
  return load_string(record, sizeof(perf_event_header) + sizeof(Body));
}

// Of any record, sample or not.
Origin origin_of(Bytes record);

struct SwitchRecord {
  std::uint64_t time_ns;
  ThreadBody from;
  ThreadBody to;
  bool out;  // It is told from the side of the thread that leaves.
  Bytes record;
};
// Of a SWITCH_CPU_WIDE record.
SwitchRecord switch_in(Bytes record);

inline bool in_kernel(Bytes sample) {
  return (header_of(sample).misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

// Calls visit(record) for each whole record in `records`.
template <typename Visit>
void for_each_record(Bytes records, Visit&& visit) {
  while (true) {
    const std::size_t size = header_of(records).size;
    if (size < sizeof(perf_event_header) || size > records.size()) return;
    visit(records.first(size));
    records = records.subspan(size);
  }
}

// The optional parts of a sample. The views point into the record.
struct SampleParts {
  // The end of the call chain: its marker, the instruction pointer, and return addresses.
  Bytes user_chain() const;

  std::uint64_t ip = 0;
  std::optional<std::uint64_t> period;
  std::size_t callchain_field = 0;  // Where the chain's length is stored; zero if there is none.
  Bytes callchain;
  Bytes raw;
  std::uint64_t registers_abi = 0;
  Bytes registers;
  std::size_t stack_field = 0;  // Where the stack's size is stored; zero if there is none.
  Bytes stack;                  // Only the part that the kernel filled.
  std::uint64_t cgroup_id = 0;
};

// For any event. Null if the record is shorter than `attr` says.
std::optional<SampleParts> parse_sample(const perf_event_attr& attr, Bytes record);

// The length of a sample that keeps `stack_size` bytes of its stack.
std::size_t compacted_size(std::size_t stack_field, std::size_t stack_size);

// Writes `record` without the unused part of its stack copy, so that it ends where `out` does, and
// returns its new size. The unused part holds stale bytes of older samples: other people's memory.
// The stack must be the last field, and `out` at least as long as the result.
std::size_t compact_sample(Bytes record, const SampleParts& parts, MutableBytes out);

// A record on its way into a file. Places in it have 16 bits, as its size has.
struct TimedRecord {
  std::uint64_t time_ns = 0;
  Bytes bytes;
  // For a sample that is to be written with less of its stack: see SampleParts. Otherwise zero.
  std::uint16_t stack_field = 0;
  std::uint16_t stack_kept = 0;

  // Likewise for one that is to be written without the end of its call chain.
  std::uint16_t callchain_field = 0;
  std::uint16_t callchain_dropped = 0;

  std::size_t size() const {
    return (stack_field != 0 ? compacted_size(stack_field, stack_kept) : bytes.size()) -
           callchain_dropped;
  }
  // What is to be written, which may be in `room`.
  Bytes shortened(std::vector<std::uint8_t>& room) const;
};

// A sample of `attr` with `chain` in place of its call chain, registers and stack.
std::string with_chain_alone(const perf_event_attr& attr, Bytes record, const SampleParts& parts,
                             std::span<const std::uint64_t> chain);

// A user sample with a period, and the kernel's call chain, registers and stack of `parts`.
std::string make_stack_sample(const Origin& origin, const SampleParts& parts);

// Appends a record that is not a sample; `text`, if any, gets its NUL and padding.
void append_record(std::string& out, std::uint32_t type, std::uint16_t misc, Bytes body,
                   std::optional<std::string_view> text, const Origin& origin);

}  // namespace itrace
