#include "lib/perf/ring.h"

#include <algorithm>
#include <vector>

#include "lib/base/mapping.h"

namespace itrace {
namespace {

// A sample of a task that is exiting has registers and no memory. The kernel then writes one word
// more than it reserved (perf_output_sample_ustack), which in a backward ring zeroes the header of
// the record before. `record` starts with such a one and runs on past it; this restores the header
// from the contents and cuts off the rest. False if it is neither a sample nor a throttle record.
bool restore_header(const perf_event_attr& attr, std::uint64_t event_id, std::string& record) {
  constexpr std::size_t kWord = sizeof(std::uint64_t);
  const auto head = load<SampleHead>(bytes_of(record), 0);
  perf_event_header header{};
  if (const auto parts = parse_sample(attr, bytes_of(record)); parts && head.event_id == event_id) {
    const std::size_t room = load<std::uint64_t>(bytes_of(record), parts->stack_field);
    header.type = PERF_RECORD_SAMPLE;
    header.misc = head.ip >> 63 != 0 ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    header.size = static_cast<std::uint16_t>(compacted_size(parts->stack_field, room));
  } else if (load<std::uint64_t>(bytes_of(record), 2 * kWord) == event_id) {
    header = {PERF_RECORD_THROTTLE, 0, 4 * kWord + sizeof(Origin)};
  }
  if (header.size == 0 || header.size > record.size()) return false;
  record.resize(header.size);
  std::memcpy(record.data(), &header, sizeof header);
  return true;
}

// Returns the distance that it came.
template <typename GoOn>
std::size_t walk(Bytes ring, std::uint64_t head, const perf_event_attr* attr, const GoOn& go_on) {
  const std::uint64_t written = -head;
  const std::size_t held = std::min<std::uint64_t>(written, ring.size());
  std::string straddler;
  const bool repairs = attr != nullptr && (attr->sample_type & PERF_SAMPLE_STACK_USER) != 0;
  std::uint64_t event_id = 0;
  std::size_t distance = 0;
  while (distance < held) {
    const std::size_t start = (head + distance) & (ring.size() - 1);
    const std::size_t size = size_at(ring, start);
    if ((size != 0 && size < sizeof(perf_event_header)) || size > held - distance) break;
    Bytes record;
    if (size != 0 && size <= ring.size() - start) {
      record = ring.subspan(start, size);
    } else {
      const std::size_t wanted =
          size != 0 ? size : std::min<std::size_t>(held - distance, UINT16_MAX);
      straddler.clear();
      read_forward(ring, start, start + wanted, straddler);
      if (size == 0 && !(repairs && distance != 0 && restore_header(*attr, event_id, straddler)))
        break;
      record = bytes_of(straddler);
    }
    if (repairs) event_id = load<SampleHead>(record, 0).event_id;
    distance += record.size();
    if (!go_on(record, distance)) break;
  }
  return distance;
}

}  // namespace

std::size_t size_at(Bytes ring, std::uint64_t position) {
  const auto byte = [&](std::size_t index) {
    return std::size_t{
        ring[(position + offsetof(perf_event_header, size) + index) & (ring.size() - 1)]};
  };
  return byte(0) | byte(1) << 8;
}

void read_forward(Bytes ring, std::uint64_t tail, std::uint64_t head, std::string& out) {
  const std::size_t size = std::min<std::uint64_t>(head - tail, ring.size());
  const std::size_t start = tail & (ring.size() - 1);
  const std::size_t before_end = std::min(size, ring.size() - start);
  out += text_of(ring.subspan(start, before_end));
  out += text_of(ring.first(size - before_end));
}

bool walk_backward(Bytes ring, std::uint64_t head,
                   const std::function<void(Bytes, std::size_t)>& visit,
                   const perf_event_attr* attr) {
  return -head > walk(ring, head, attr, [&](Bytes record, std::size_t distance) {
    visit(record, distance);
    return true;
  });
}

void search_backward(Bytes ring, std::uint64_t head, const perf_event_attr& attr,
                     const std::function<bool(Bytes, std::size_t)>& go_on) {
  walk(ring, head, &attr, go_on);
}

BackwardCopy copy_backward(Bytes ring, std::uint64_t head, const perf_event_attr& attr,
                           std::uint32_t type, MutableBytes out,
                           const std::function<std::uint64_t()>& settled_head) {
  struct Mark {
    std::uint32_t distance;
    std::uint32_t used;
  };
  std::vector<Mark> marks;
  std::size_t used = 0;
  bool wrapped = walk_backward(
      ring, head,
      [&](Bytes record, std::size_t distance) {
        if (header_of(record).type != type) return;
        const auto parts = type == PERF_RECORD_SAMPLE ? parse_sample(attr, record) : SampleParts{};
        if (!parts) return;
        used += compact_sample(record, *parts, out.first(out.size() - used));
        marks.push_back({static_cast<std::uint32_t>(distance), static_cast<std::uint32_t>(used)});
      },
      &attr);
  const std::uint64_t overwritten = head - settled_head();
  while (!marks.empty() && marks.back().distance + overwritten > ring.size()) {
    marks.pop_back();
    wrapped = true;
  }
  return {out.last(marks.empty() ? 0 : marks.back().used), wrapped};
}

bool aux_wrapped(Bytes ring, std::uint64_t head) {
  const Bytes end = ring.last(std::min(kPageSize, ring.size() - (head & (ring.size() - 1))));
  return std::any_of(end.begin(), end.end(), [](std::uint8_t byte) { return byte != 0; });
}

std::size_t aux_held(Bytes ring, std::uint64_t head) {
  return aux_wrapped(ring, head) ? ring.size() : head & (ring.size() - 1);
}

Bytes copy_aux(Bytes ring, std::uint64_t head, MutableBytes out) {
  const std::size_t split = head & (ring.size() - 1);
  const std::size_t older = aux_held(ring, head) - split;
  out = out.first(older + split);
  std::memcpy(out.data(), ring.data() + split, older);
  std::memcpy(out.data() + older, ring.data(), split);
  return out;
}

}  // namespace itrace
