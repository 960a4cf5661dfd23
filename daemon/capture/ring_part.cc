#include "daemon/capture/ring_part.h"

#include <sys/mman.h>
#include <algorithm>
#include "daemon/rings/turns.h"
#include "lib/perf/ring.h"

namespace itrace {
namespace {

// One call costs far less than a fault for each page.
void populate(MutableBytes bytes) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(bytes.data()) % kPageSize;
  ::madvise(bytes.data() - skew, bytes.size() + skew, MADV_POPULATE_WRITE);
}

bool is_about(const Group& group, Bytes record, const PidSet& pids) {
  if (const perf_event_attr& attr = group.records().spec().attr; holds_turns(group.kind(), attr)) {
    const TurnBatch batch{attr, record};
    return std::any_of(batch.turns().begin(), batch.turns().end(), [&](const turn& each) {
      return pids.contains(each.from_pid) || pids.contains(each.to_pid);
    });
  }
  if (header_of(record).type != PERF_RECORD_SWITCH_CPU_WIDE)
    return pids.contains(origin_of(record).pid);
  const SwitchRecord change = switch_in(record);
  return pids.contains(change.from.pid) || pids.contains(change.to.pid);
}

}  // namespace

RingPart::RingPart(const Group& source, state::Capture::Ring& entry, std::uint64_t now_ns)
    : group(source), ring(entry), runs_(source.frozen_at_ns == 0) {
  ring.set_kind(static_cast<std::uint32_t>(group.kind()));
  ring.set_cpu(static_cast<std::uint32_t>(group.cpu()));
  ring.set_event_id(group.main().id());
  ring.set_attr(std::string{text_of(attr_bytes(group.main().spec().attr))});
  ring.set_opened_ns(group.opened_ns());
  ring.set_end_ns(runs_ ? now_ns : group.frozen_at_ns);
}

bool RingPart::search_records(const PidSet& pids, std::uint64_t since_ns) {
  const PerfEvent& event = group.records();
  // The kernel may be writing over the oldest records, so those are given up.
  const std::size_t margin = event.data().size() / 16;
  const std::size_t reach = event.data().size() - 2 * margin;
  const std::uint64_t head = event.head();
  bool found = false;
  std::uint64_t oldest = ring.end_ns();
  search_backward(event.data(), head, event.spec().attr, [&](Bytes record, std::size_t distance) {
    if (distance > reach) return false;
    const std::uint32_t type = header_of(record).type;
    if (type != PERF_RECORD_SAMPLE && type != PERF_RECORD_SWITCH_CPU_WIDE) return true;
    found = is_about(group, record, pids);
    oldest = origin_of(record).time;
    return !found && (oldest >= since_ns || type != PERF_RECORD_SWITCH_CPU_WIDE);
  });
  if (found || head - event.head() > margin) return true;
  ring.set_records_wrapped(-head > reach);
  ring.set_skipped_since_ns(ring.records_wrapped() ? oldest : ring.opened_ns());
  return false;
}

void RingPart::give_room(MutableBytes buffer, std::size_t offset, bool in_file) {
  buffer_ = buffer.data();
  room_ = buffer.subspan(offset, group.copy_bytes());
  in_file_ = in_file;
}

void RingPart::copy_records(std::uint32_t type) {
  const PerfEvent& event = group.records();
  const MutableBytes room = room_.last(event.data().size());
  const std::size_t written =
      round_up(std::min<std::uint64_t>(-event.head(), room.size()), kPageSize);
  populate(room.last(written));
  const BackwardCopy copy =
      copy_backward(event.data(), event.head(), event.spec().attr, type, room, [&] {
        // These records are written with interrupts off, and read() interrupts their CPU.
        event.read();
        return event.head();
      });
  // What was populated and is not used counts against no limit, so it must not stay.
  ::madvise(room.data(), room.size() - round_up(copy.records.size(), kPageSize),
            in_file_ ? MADV_REMOVE : MADV_DONTNEED);
  place(copy.records, *ring.mutable_records());
  ring.set_records_wrapped(copy.wrapped);
  ring.clear_skipped_since_ns();
  if (!runs_ || group.has_trace()) return;
  for_each_record(copy.records, [&](Bytes record) {
    ring.set_end_ns(std::max(ring.end_ns(), origin_of(record).time));
  });
}

void RingPart::copy_trace() {
  const PerfEvent& event = group.main();
  populate(room_.first(aux_held(event.aux(), event.aux_head())));
  const Bytes trace = copy_aux(event.aux(), event.aux_head(), room_);
  place(trace, *ring.mutable_trace());
  ring.set_trace_wrapped(trace.size() == event.aux().size());
}

void RingPart::place(Bytes bytes, state::Capture::Extent& extent) const {
  extent.set_offset(static_cast<std::uint64_t>(bytes.data() - buffer_));
  extent.set_size(bytes.size());
}

}  // namespace itrace
