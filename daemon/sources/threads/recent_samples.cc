#include "daemon/sources/threads/recent_samples.h"

#include "daemon/bpf/last_records.h"
#include "lib/perf/ring.h"

namespace itrace {

void take_recent_samples(const PerfEvent& event, const Recent& recent,
                         const std::function<bool(const Origin&, Bytes raw)>& wanted,
                         const std::function<void(const Origin&, Bytes raw)>& take) {
  const perf_event_attr& attr = event.spec().attr;
  std::vector<std::pair<std::size_t, std::string>> found;
  search_backward(event.data(), recent.head, attr, [&](Bytes record, std::size_t distance) {
    if (distance > recent.most_bytes) return false;
    if (header_of(record).type != PERF_RECORD_SAMPLE) return true;
    const Origin origin = origin_of(record);
    if (origin.time < recent.since_ns) return false;
    if (const auto parts = parse_sample(attr, record); parts && wanted(origin, parts->raw))
      found.emplace_back(distance, text_of(record));
    return true;
  });
  // A record that was overwritten meanwhile may have another process's memory in it.
  const std::uint64_t overwritten =
      recent.head - event.head() + sizeof(last_record) + 2UL * kLastDataBytes;
  for (auto next = found.rbegin(); next != found.rend(); ++next) {
    const Bytes record = bytes_of(next->second);
    const auto parts = parse_sample(attr, record);
    if (parts && next->first + overwritten <= event.data().size())
      take(origin_of(record), parts->raw);
  }
}

}  // namespace itrace
