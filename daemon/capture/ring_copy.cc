#include "daemon/capture/ring_copy.h"

#include <sys/mman.h>
#include <algorithm>
#include "lib/perf/ring.h"

namespace itrace {
namespace {

// One call costs far less than a fault for each page.
void populate(MutableBytes bytes) {
  const std::size_t skew = reinterpret_cast<std::uintptr_t>(bytes.data()) % kPageSize;
  ::madvise(bytes.data() - skew, bytes.size() + skew, MADV_POPULATE_WRITE);
}

Result<Mapping> map_buffer(const UniqueFd& fd, std::size_t size) {
  ITRACE_TRY(buffer, Mapping::create(fd.get(), size, PROT_READ | PROT_WRITE,
                                     fd ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS));
  // To find a huge page the kernel may stop to compact memory, and move other programs' pages.
  ::madvise(buffer.bytes().data(), size, MADV_NOHUGEPAGE);
  ::madvise(buffer.bytes().data(), size, MADV_DONTDUMP);  // Other people's memory.
  ::madvise(buffer.bytes().data(), size, MADV_DONTFORK);
  return std::move(buffer);
}

// What was populated between the two ends counts against no limit, so it must not stay.
void give_back(MutableBytes bytes, bool in_file) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  bytes = bytes.subspan(std::min<std::size_t>(round_up(start, kPageSize) - start, bytes.size()));
  ::madvise(bytes.data(), bytes.size() / kPageSize * kPageSize,
            in_file ? MADV_REMOVE : MADV_DONTNEED);
}

void describe(const Group& group, state::Capture::Ring& ring) {
  ring.set_kind(static_cast<std::uint32_t>(group.kind()));
  ring.set_cpu(static_cast<std::uint32_t>(group.cpu()));
  ring.set_event_id(group.main().id());
  ring.set_attr(std::string{text_of(attr_bytes(group.main().spec().attr))});
  ring.set_opened_ns(group.opened_ns());
  ring.set_end_ns(group.frozen_at_ns);
}

}  // namespace

Result<RingCopy::Made> RingCopy::make(const Means& means, const std::vector<Group*>& groups,
                                      const std::vector<std::string>& job_ids) {
  std::size_t room = kPageSize;
  for (const Group* group : groups) room += group->copy_bytes();
  UniqueFd fd{job_ids.empty() ? -1 : ::memfd_create("itraced-capture", MFD_CLOEXEC)};
  if (fd && ::ftruncate(fd.get(), static_cast<off_t>(room)) != 0) fd.reset();
  ITRACE_TRY(buffer, map_buffer(fd, room));

  RingCopy copy{means, buffer.bytes()};
  state::Capture& index = copy.index_;
  for (const RingCopier* copier : means.copiers) {
    copy.parts_.clear();
    for (Group* group : groups) {
      if (!copier->takes(*group, means.abilities)) continue;
      describe(*group, *copy.parts_.emplace_back(Part{group, index.add_rings()}).ring);
    }
    if (!copy.parts_.empty()) copier->copy(copy);
  }
  means.clock.anchor(*index.mutable_clock());
  for (state::Capture::Ring& ring : *index.mutable_rings()) {
    if (ring.end_ns() == 0) ring.set_end_ns(index.clock().perf_ns());
  }
  give_back(copy.unused_, static_cast<bool>(fd));
  for (const std::string& id : job_ids) index.add_job_ids(id);
  if (fd && !Capture::seal(index, fd.get(), buffer.size())) fd.reset();
  return Made{std::make_shared<Capture>(std::move(index), std::move(buffer), std::move(fd)),
              copy.stop_};
}

void RingCopy::copy_records(const Part& part, std::uint32_t type) {
  const PerfEvent& event = part.group->records();
  // Copies are packed downwards from the buffer's end, so that few unused pages are touched.
  populate(unused_.last(std::min<std::uint64_t>(-event.head(), event.data().size())));
  const BackwardCopy copy =
      copy_backward(event.data(), event.head(), event.spec().attr, type, unused_, [&] {
        // These records are written with interrupts off, and read() interrupts their CPU.
        event.read();
        return event.head();
      });
  unused_ = unused_.first(unused_.size() - copy.records.size());
  place(copy.records, *part.ring->mutable_records());
  part.ring->set_records_wrapped(copy.wrapped);
}

void RingCopy::prepare_for_traces(std::size_t bytes) { populate(unused_.first(bytes)); }

void RingCopy::copy_trace(const Part& part) {
  const PerfEvent& event = part.group->main();
  const Bytes trace = copy_aux(event.aux(), event.aux_head(), unused_);
  unused_ = unused_.subspan(round_up(trace.size(), 64));
  place(trace, *part.ring->mutable_trace());
  part.ring->set_trace_wrapped(trace.size() == event.aux().size());
}

void RingCopy::note_stop(std::uint64_t length_ns) {
  Stop& stop = stop_.emplace(Stop{length_ns, 0});
  for (const Part& part : parts_) stop.bytes += part.ring->trace().size();
}

void RingCopy::place(Bytes bytes, state::Capture::Extent& extent) const {
  extent.set_offset(static_cast<std::uint64_t>(bytes.data() - buffer_.data()));
  extent.set_size(bytes.size());
}

}  // namespace itrace
