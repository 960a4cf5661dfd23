#include "daemon/history/harvest.h"

#include <sys/mman.h>

#include <algorithm>
#include <set>

#include "daemon/bpf/runtime_records.h"
#include "daemon/bpf/wait_records.h"
#include "lib/perf/ring.h"

namespace itrace {
namespace {

constexpr std::uint64_t kShortestWaitNs = 10'000'000;
constexpr std::uint64_t kShortestStallNs = 50'000'000;

bool is_of_a_runtime(Bytes raw) {
  const std::uint32_t kind = load<runtime_head>(raw, 0).kind;
  return kind >= kPythonStack && kind <= kGoStack;
}

// Without the unused part of its stack. Empty if it is damaged.
std::string compacted(const perf_event_attr& attr, Bytes record) {
  const auto parts = parse_sample(attr, record);
  if (!parts || parts->stack_field == 0) return std::string{parts ? text_of(record) : ""};
  std::string out(compacted_size(parts->stack_field, round_up(parts->stack.size(), 8)), '\0');
  compact_sample(record, *parts, {reinterpret_cast<std::uint8_t*>(out.data()), out.size()});
  return out;
}

}  // namespace

std::vector<std::uint64_t> Harvest::read(const Group& group, std::uint64_t since_ns,
                                         const Wanted& wanted) {
  const PerfEvent& event = group.records();
  const perf_event_attr& attr = event.spec().attr;
  Ring& ring = rings_[event.id()];
  const std::uint64_t head = event.head();
  const bool is_first_look = ring.facts.attr().empty();
  const std::uint64_t fresh = std::exchange(ring.head, head) - head;
  if (is_first_look) {
    ring.facts.set_kind(static_cast<std::uint32_t>(group.kind()));
    ring.facts.set_cpu(static_cast<std::uint32_t>(group.cpu()));
    ring.facts.set_event_id(event.id());
    ring.facts.set_attr(std::string{text_of(attr_bytes(attr))});
  }
  if (fresh == 0) return {};
  // The kernel may be writing over the oldest records.
  const std::size_t margin = event.data().size() / 8;
  const std::size_t reach = event.data().size() - 2 * margin;
  has_gap_ |= !is_first_look && fresh > reach;
  std::vector<std::string> found;
  std::vector<std::string> descriptions;
  std::vector<std::uint64_t> times;
  std::size_t bytes = 0;
  search_backward(event.data(), head, attr, [&](Bytes record, std::size_t distance) {
    if (distance > std::min<std::uint64_t>(fresh, reach)) return false;
    if (header_of(record).type != PERF_RECORD_SAMPLE) return true;
    const Origin origin = origin_of(record);
    const auto parts =
        (attr.sample_type & PERF_SAMPLE_RAW) != 0 ? parse_sample(attr, record) : std::nullopt;
    const Bytes raw = parts ? parts->raw : Bytes{};
    if (load<runtime_head>(raw, 0).kind == kPythonCode) {
      descriptions.emplace_back(text_of(raw));
    } else if (origin.time >= since_ns && wanted(ring, origin, raw)) {
      bytes += found.emplace_back(compacted(attr, record)).size();
      times.push_back(origin.time);
    }
    return bytes_ + bytes < kMostBytes;
  });
  has_gap_ |= bytes_ + bytes >= kMostBytes;
  if (head - event.head() > margin) {
    has_gap_ = true;
    return {};
  }
  for (const std::string& raw : descriptions) descriptions_.note(bytes_of(raw));
  for (auto record = found.rbegin(); record != found.rend(); ++record) ring.records += *record;
  bytes_ += bytes;
  return times;
}

bool Harvest::wants_wait(Bytes raw) {
  const auto head = load<wait_head>(raw, 0);
  if (is_of_a_runtime(raw) || head.kind == kWaitWaker) return true;
  const std::uint64_t length = head.left_ns != 0 ? head.woken_ns - head.left_ns : 0;
  // Our own writing of the history must not be a reason to write more.
  has_stall_ |= length >= kShortestStallNs &&
                load<runtime_head>(raw, sizeof head).pid != ::getpid() &&
                (head.object.is_lock != 0 || head.object.is_client != 0 || head.state == kStateIo ||
                 head.state == kStateUninterruptible);
  return length >= kShortestWaitNs;
}

void Harvest::gather(RingSet& rings, std::uint32_t step, std::uint64_t since_ns) {
  std::set<std::uint64_t> open;
  for (const Group* group : rings.groups()) open.insert(group->records().id());
  std::erase_if(rings_, [&](const auto& entry) {
    return !open.contains(entry.first) && entry.second.records.empty();
  });

  std::map<int, std::vector<std::uint64_t>> times;
  std::uint64_t half_period = 0;
  for (const Group* group : rings.groups(GroupKind::kSampling)) {
    half_period = group->main().spec().attr.sample_period / 2;
    times[group->cpu()] =
        read(*group, since_ns, [&](Ring& ring, const Origin& /*origin*/, Bytes /*raw*/) {
          return (ring.skipped = (ring.skipped + 1) % step) == 0;
        });
    samples_ += times[group->cpu()].size();
  }
  for (const Group* group : rings.groups(GroupKind::kRuntimes)) {
    const std::vector<std::uint64_t>& kept = times[group->cpu()];
    read(*group, since_ns, [&](Ring& /*ring*/, const Origin& origin, Bytes /*raw*/) {
      const auto sample = std::lower_bound(kept.rbegin(), kept.rend(), origin.time);
      return sample != kept.rend() && *sample - origin.time < half_period;
    });
  }
  for (const Group* group : rings.groups(GroupKind::kWaits))
    read(*group, since_ns,
         [this](Ring& /*ring*/, const Origin& /*origin*/, Bytes raw) { return wants_wait(raw); });
}

void Harvest::add_mentions(Mentions& mentions) const {
  for (const auto& [id, ring] : rings_)
    itrace::add_mentions(GroupKind{ring.facts.kind()}, attr_from(ring.facts.attr()),
                         bytes_of(ring.records), true, mentions);
}

Result<Harvest::Batch> Harvest::take(const v1::ClockAnchor& clock) {
  auto buffer = Mapping::create(-1, bytes_ + 1, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE);
  if (!buffer) {
    clear();
    return fail(buffer.error());
  }
  state::Capture index;
  *index.mutable_clock() = clock;
  Descriptions::ByCode descriptions;
  std::size_t used = 0;
  for (const auto& [id, ring] : rings_) {
    if (ring.records.empty()) continue;
    state::Capture::Ring& entry = *index.add_rings() = ring.facts;
    entry.set_end_ns(clock.perf_ns());
    entry.mutable_records()->set_offset(used);
    entry.mutable_records()->set_size(ring.records.size());
    std::memcpy(&buffer->bytes()[used], ring.records.data(), ring.records.size());
    used += ring.records.size();
    if (GroupKind{entry.kind()} == GroupKind::kSampling) continue;
    const perf_event_attr attr = attr_from(entry.attr());
    for_each_record(bytes_of(ring.records), [&](Bytes record) {
      if (const auto parts = parse_sample(attr, record))
        descriptions_.add_named_by(parts->raw, descriptions);
    });
  }
  clear();
  Batch batch{std::make_shared<Capture>(std::move(index), std::move(*buffer)), {}};
  for (auto& [code, raw] : descriptions) batch.descriptions.push_back(std::move(raw));
  return batch;
}

void Harvest::clear() {
  for (auto& [id, ring] : rings_) std::string{}.swap(ring.records);
  bytes_ = samples_ = 0;
  has_stall_ = has_gap_ = false;
}

}  // namespace itrace
