// The layout of the kernel's records, for events with this daemon's common sample type.
#pragma once

#include <linux/perf_event.h>

#include <optional>
#include <string>

#include "lib/base/bytes.h"

namespace itrace {

// Every event has these, and sample_id_all, so that each record's origin is at a fixed place.
inline constexpr std::uint64_t kCommonSampleType =
    PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_CPU;

// perf 6.1 refuses a file whose attrs are larger, and newer kernel headers make them so.
inline constexpr std::uint32_t kAttrSize = 128;

// ax to r15, without the data segment registers, which the kernel refuses on x86-64.
inline constexpr std::uint64_t kUserRegisters = 0xff0fff;

// A disabled event with the common sample type.
perf_event_attr base_attr(std::uint32_t type, std::uint64_t config);
inline Bytes attr_bytes(const perf_event_attr& attr) { return object_bytes(attr).first(kAttrSize); }
perf_event_attr attr_from(std::string_view bytes);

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

struct LostBody {
  std::uint64_t event_id;
  std::uint64_t count;
};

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
  std::size_t callchain_field = 0;  // Where the chain's length is stored; zero if there is none.
  Bytes callchain;
  Bytes raw;
  std::uint64_t registers_abi = 0;
  Bytes registers;
  std::size_t stack_field = 0;  // Where the stack's size is stored; zero if there is none.
  Bytes stack;                  // Only the part that the kernel filled.
  std::uint64_t cgroup_id = 0;
};

// Null if the record is shorter than `attr` says.
std::optional<SampleParts> parse_sample(const perf_event_attr& attr, Bytes record);

// The length of a sample that keeps `stack_size` bytes of its stack.
std::size_t compacted_size(std::size_t stack_field, std::size_t stack_size);

// Writes `record` without the unused part of its stack copy, so that it ends where `out` does, and
// returns its new size. The unused part holds stale bytes of older samples: other people's memory.
// The stack must be the last field, and `out` at least as long as the result.
std::size_t compact_sample(Bytes record, const SampleParts& parts, MutableBytes out);

// Appends a record that is not a sample; `text`, if any, gets its NUL and padding.
void append_record(std::string& out, std::uint32_t type, std::uint16_t misc, Bytes body,
                   std::optional<std::string_view> text, const Origin& origin);

}  // namespace itrace
