#include "daemon/capture/capture.h"

#include <sys/mman.h>

#include <algorithm>

#include "daemon/capture/psb.h"
#include "daemon/capture/ring.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// A memory file ends in the index and then its length.
using IndexLength = std::uint64_t;

// One call costs far less than a fault for each page.
void populate(MutableBytes bytes) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(bytes.data()) % kPageSize;
  ::madvise(bytes.data() - skew, bytes.size() + skew, MADV_POPULATE_WRITE);
}

void note_record(Mentions& mentions, Bytes record, bool ran_code) {
  const Origin origin = origin_of(record);
  note_mention(mentions, origin.pid, origin.tid, origin.time, ran_code);
}

// The oldest record of a wrapped ring names the thread that ran before it, too.
void note_running_before(Mentions& mentions, Bytes oldest, bool ran_code) {
  const auto header = header_of(oldest);
  if (header.type != PERF_RECORD_SWITCH_CPU_WIDE) return;
  const Origin origin = origin_of(oldest);
  const ThreadBody before = (header.misc & PERF_RECORD_MISC_SWITCH_OUT) != 0
                                ? ThreadBody{origin.pid, origin.tid}
                                : body_of<ThreadBody>(oldest);
  note_mention(mentions, before.pid, before.tid, 0, ran_code);
}

}  // namespace

void note_mention(Mentions& mentions, std::int32_t pid, std::int32_t tid, std::uint64_t time_ns,
                  bool ran_code) {
  if (pid <= 0) return;
  // A reused tid may have belonged to several processes.
  for (auto [known, end] = mentions.equal_range(tid); known != end; ++known) {
    if (known->second.pid != pid) continue;
    known->second.since_ns = std::min(known->second.since_ns, time_ns);
    known->second.ran_code |= ran_code;
    return;
  }
  mentions.emplace(tid, Mention{pid, time_ns, ran_code});
}

Result<std::shared_ptr<Capture>> Capture::take(const Order& order, PerfClock& clock) {
  std::size_t room = kPageSize;
  for (const Group* group : order.groups) room += group->copy_bytes();
  UniqueFd fd{order.job_ids.empty() ? -1 : ::memfd_create("itraced-capture", MFD_CLOEXEC)};
  if (fd && ::ftruncate(fd.get(), static_cast<off_t>(room)) != 0) fd.reset();
  ITRACE_TRY(buffer, Mapping::create(fd.get(), room, kReadWrite,
                                     fd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS));
  // To find a huge page the kernel may stop to compact memory, and move other programs' pages.
  ::madvise(buffer.bytes().data(), room, MADV_NOHUGEPAGE);
  ::madvise(buffer.bytes().data(), room, MADV_DONTDUMP);  // Other people's memory.
  ::madvise(buffer.bytes().data(), room, MADV_DONTFORK);

  auto capture = std::make_shared<Capture>(state::Capture{}, std::move(buffer));
  capture->fd_ = std::move(fd);
  capture->unused_ = capture->buffer_.bytes();
  for (const Group* group : order.groups) {
    state::Capture::Ring& ring = *capture->index_.add_rings();
    ring.set_kind(static_cast<std::uint32_t>(group->kind()));
    ring.set_cpu(static_cast<std::uint32_t>(group->cpu()));
    ring.set_event_id(group->main().id());
    ring.set_attr(std::string{text_of(attr_bytes(group->main().spec().attr))});
    ring.set_opened_ns(group->opened_ns());
    ring.set_end_ns(group->frozen_at_ns);
  }
  capture->copy_traces(order, clock);
  for (std::size_t i = 0; i < order.groups.size(); ++i) {
    capture->copy_records(*order.groups[i], *capture->index_.mutable_rings(static_cast<int>(i)));
  }
  clock.anchor(*capture->index_.mutable_clock());
  for (state::Capture::Ring& ring : *capture->index_.mutable_rings()) {
    if (ring.end_ns() == 0) ring.set_end_ns(capture->index_.clock().perf_ns());
  }
  for (const std::string& id : order.job_ids) capture->index_.add_job_ids(id);
  if (capture->fd_ && !capture->seal()) capture->fd_.reset();
  return capture;
}

void Capture::copy_traces(const Order& order, PerfClock& clock) {
  std::vector<std::pair<Group*, state::Capture::Ring*>> traces;
  std::size_t room = 0;
  for (std::size_t i = 0; i < order.groups.size(); ++i) {
    if (order.groups[i]->kind() != GroupKind::kPt) continue;
    traces.emplace_back(order.groups[i], index_.mutable_rings(static_cast<int>(i)));
    room += order.groups[i]->main().aux().size();
    order.groups[i]->drain_trace_stops();
  }
  if (traces.empty()) return;
  // Page faults come before the stop, so that the rings wait for nothing but memcpy.
  populate(unused_.first(room));

  stopped_at_ns_ = clock.now();
  for (const auto& [group, ring] : traces) group->main().disable();
  const std::uint64_t tsc = read_tsc();
  for (const auto& [group, ring] : traces) {
    const PerfEvent& event = group->main();
    const Bytes trace = copy_aux(event.aux(), event.aux_head(), unused_);
    const Group::TraceStop stop = group->drain_trace_stops();
    order.resume(*group);
    unused_ = unused_.subspan(round_up(trace.size(), 64));
    place(trace, *ring->mutable_trace());
    ring->set_trace_wrapped(trace.size() == event.aux().size());
    ring->set_tsc(tsc);
    if (stop.origin.time != 0) ring->set_end_ns(stop.origin.time);
    ring->set_last_pid(stop.origin.pid);
    ring->set_last_tid(stop.origin.tid);
    ring->set_partial(stop.partial);
  }
  stopped_for_ns_ = clock.now() - stopped_at_ns_;
  for (const std::uint64_t word :
       order.pmu->auxtrace_info(traces.front().first->main().time_conversion())) {
    index_.add_pt_info(word);
  }
}

void Capture::copy_records(const Group& group, state::Capture::Ring& ring) {
  const PerfEvent& event = group.records();
  const std::uint32_t type =
      group.kind() == GroupKind::kSampling ? PERF_RECORD_SAMPLE : PERF_RECORD_SWITCH_CPU_WIDE;
  // Copies are packed downwards from the buffer's end, so that few unused pages are touched.
  populate(unused_.last(std::min<std::uint64_t>(-event.head(), event.data().size())));
  const BackwardCopy copy =
      copy_backward(event.data(), event.head(), event.spec().attr, type, unused_, [&] {
        // These records are written with interrupts off, and read() interrupts their CPU.
        event.read();
        return event.head();
      });
  unused_ = unused_.first(unused_.size() - copy.records.size());
  place(copy.records, *ring.mutable_records());
  ring.set_records_wrapped(copy.wrapped);
}

void Capture::place(Bytes bytes, state::Capture::Extent& extent) const {
  extent.set_offset(static_cast<std::uint64_t>(bytes.data() - buffer_.bytes().data()));
  extent.set_size(bytes.size());
}

Result<> Capture::seal() {
  std::string trailer = index_.SerializeAsString();
  trailer += text_of(object_bytes(IndexLength{trailer.size()}));
  return write_all_at(fd(), bytes_of(trailer), buffer_.size());
}

Result<std::shared_ptr<Capture>> Capture::adopt(UniqueFd fd) {
  ITRACE_TRY(buffer, Mapping::of_file(fd.get()));
  const Bytes whole = buffer.bytes();
  const std::size_t end = whole.size() - sizeof(IndexLength);
  const auto length = load<IndexLength>(whole, end);
  state::Capture index;
  if (length == 0 || length > end ||
      !index.ParseFromArray(&whole[end - length], static_cast<int>(length))) {
    return fail(EPROTO, "a copy of the rings is damaged");
  }
  auto capture = std::make_shared<Capture>(std::move(index), std::move(buffer));
  capture->fd_ = std::move(fd);
  return capture;
}

Bytes Capture::bytes(const state::Capture::Extent& extent) const {
  const Bytes rest = buffer_.bytes().subspan(std::min(extent.offset(), buffer_.size()));
  return rest.first(std::min(extent.size(), rest.size()));
}

std::uint64_t Capture::size() const {
  std::uint64_t total = 0;
  for (const auto& ring : index_.rings()) total += ring.records().size() + ring.trace().size();
  return total;
}

void Capture::add_mentions(Mentions& mentions) const {
  for (const state::Capture::Ring& ring : index_.rings()) {
    const Bytes records = bytes(ring.records());
    // The scheduler's records may be all that says whose a trace is.
    const bool ran_code =
        static_cast<GroupKind>(ring.kind()) != GroupKind::kScheduler || !index_.pt_info().empty();
    for_each_record(records, [&](Bytes record) { note_record(mentions, record, ran_code); });
    if (!records.empty()) {
      note_running_before(mentions, records.first(header_of(records).size), ran_code);
    }
    note_mention(mentions, ring.last_pid(), ring.last_tid(), ring.opened_ns());
  }
}

void add_mentions(const Group& group, Mentions& mentions) {
  const PerfEvent& event = group.records();
  Bytes oldest;
  std::string kept;
  walk_backward(
      event.data(), event.head(),
      [&](Bytes record, std::size_t) {
        note_record(mentions, record, true);
        if (record.size() <= 64) oldest = bytes_of(kept.assign(text_of(record)));
      },
      &event.spec().attr);
  note_running_before(mentions, oldest, true);
}

std::uint64_t history_start(const Group& group) {
  const PerfEvent& event = group.records();
  std::uint64_t oldest = UINT64_MAX;
  const bool wrapped = walk_backward(
      event.data(), event.head(),
      [&](Bytes record, std::size_t) {
        const std::uint64_t time = origin_of(record).time;
        if (time >= group.opened_ns()) oldest = std::min(oldest, time);
      },
      &event.spec().attr);
  const std::uint64_t records_start = wrapped ? oldest : group.opened_ns();
  const Bytes aux = group.main().aux();
  if (aux.empty() || !aux_wrapped(aux, 0)) return records_start;

  // The head is unknown while PT runs, so look at evenly spread places.
  constexpr std::size_t kWindow = 64 * kKiB;
  const TimeConversion time = group.main().time_conversion();
  oldest = UINT64_MAX;
  for (std::size_t at = 0; at < aux.size(); at += std::max(aux.size() / 32, kPageSize)) {
    const std::string window{text_of(aux.subspan(at, std::min(kWindow, aux.size() - at)))};
    for (const SyncPoint& point : find_sync_points(bytes_of(window), time, read_tsc(), 1)) {
      if (point.time_ns >= group.opened_ns()) oldest = std::min(oldest, point.time_ns);
    }
  }
  return std::max(records_start, oldest);
}

}  // namespace itrace
