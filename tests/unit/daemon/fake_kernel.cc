#include "tests/unit/daemon/fake_kernel.h"

#include <sys/ioctl.h>
#include <sys/mman.h>

#include "lib/base/units.h"
#include "tests/unit/store/scratch.h"

namespace itrace {
namespace {

void write_ring(const PerfEvent& event, std::uint64_t start, std::uint64_t size, std::uint64_t head,
                std::string_view bytes) {
  const std::size_t first = std::min(bytes.size(), size - head % size);
  must(write_all_at(event.fd(), bytes_of(bytes.substr(0, first)), start + head % size));
  must(write_all_at(event.fd(), bytes_of(bytes.substr(first)), start));
}

}  // namespace

int FakeKernel::open(const perf_event_attr& /*attr*/, int /*cpu*/, int leader) const {
  const int fd = ::memfd_create("event", MFD_CLOEXEC);
  if (fd < 0 || ::ftruncate(fd, kGiB) != 0) return -1;
  // A tick of the TSC is a nanosecond.
  must(write_all_at(fd, object_bytes(std::uint32_t{1}), offsetof(perf_event_mmap_page, time_mult)));
  const std::lock_guard lock{mutex_};
  events_[fd] = {.id = ++last_id_, .leader = leader, .reading = {}};
  return fd;
}

int FakeKernel::control(int fd, unsigned long request, std::uintptr_t argument) const {
  std::unique_lock lock{mutex_};
  Event& event = events_.at(fd);
  lock.unlock();
  if (on_call) on_call({event.id, request});
  lock.lock();
  // NOLINTNEXTLINE(performance-no-int-to-ptr): as ioctl passes it.
  if (request == PERF_EVENT_IOC_ID) *reinterpret_cast<std::uint64_t*>(argument) = event.id;
  if (request == PERF_EVENT_IOC_REFRESH) event.hits_left += static_cast<int>(argument);
  if (request == PERF_EVENT_IOC_REFRESH || request == PERF_EVENT_IOC_ENABLE) event.enabled = true;
  if (request == PERF_EVENT_IOC_DISABLE) event.enabled = false;
  if (request == PERF_EVENT_IOC_PAUSE_OUTPUT) event.paused = argument != 0;
  return 0;
}

EventKernel::Reading FakeKernel::read(int fd) const {
  control(fd, 0, 0);
  const std::lock_guard lock{mutex_};
  Event& event = events_.at(fd);
  if (runs(event)) ++event.reading.running_ns;
  return event.reading;
}

void FakeKernel::hit(const PerfEvent& event) {
  const std::lock_guard lock{mutex_};
  Event& hit = events_.at(event.fd());
  if (!hit.enabled) return;
  ++hit.reading.count;
  if (hit.hits_left == 1) hit.enabled = false;
  if (hit.hits_left > 0) --hit.hits_left;
}

bool FakeKernel::runs(const Event& event) const {
  return event.enabled && (event.leader < 0 || events_.at(event.leader).enabled);
}

bool FakeKernel::runs(const PerfEvent& event) const {
  const std::lock_guard lock{mutex_};
  return runs(events_.at(event.fd()));
}

void FakeKernel::write(const PerfEvent& event, std::string_view records) {
  write_ring(event, kPageSize, event.data().size(), event.head(), records);
  must(write_all_at(event.fd(), object_bytes(event.head() + records.size()),
                    offsetof(perf_event_mmap_page, data_head)));
}

void FakeKernel::overwrite(const PerfEvent& event, std::string_view records) const {
  const std::lock_guard lock{mutex_};
  if (events_.at(event.fd()).paused) return;
  std::string reversed(records.size(), '\0');
  auto end = reversed.end();
  for_each_record(bytes_of(records), [&](Bytes record) {
    end = std::copy_backward(record.begin(), record.end(), end);
  });
  const std::uint64_t head = event.head() - records.size();
  write_ring(event, kPageSize, event.data().size(), head, reversed);
  must(write_all_at(event.fd(), object_bytes(head), offsetof(perf_event_mmap_page, data_head)));
}

void FakeKernel::write_trace(const PerfEvent& event, std::string_view trace) {
  const std::uint64_t size = event.aux().size();
  write_ring(event, event.aux_offset(), size, event.aux_head(), trace);
  must(write_all_at(event.fd(), object_bytes((event.aux_head() + trace.size()) % size),
                    offsetof(perf_event_mmap_page, aux_head)));
}

}  // namespace itrace
