#include "lib/perf/event.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <atomic>

#include "lib/base/units.h"
#include "lib/perf/ring.h"

namespace itrace {
namespace {

constexpr std::uint64_t kLargestRing = 4 * kGiB;

std::string remedy_for_open(int cause) {
  switch (cause) {
    case EACCES:
    case EPERM:
      return "run as root, or grant CAP_PERFMON (and CAP_SYS_ADMIN where "
             "kernel.perf_event_paranoid is 3); `itracectl doctor` checks this machine";
    case EBUSY:
      return "another program holds it; recording starts when that one ends";
    case EMFILE:
      return "raise the limit on open files";
    case ENOSYS:
      return "use a kernel with CONFIG_PERF_EVENTS, and allow perf_event_open in any seccomp "
             "filter";
    default:
      return {};
  }
}

Failure mapping_failure(const Error& error) {
  return fail_errno(error.code, "mapping a ring",
                    error.code == EPERM ? "grant CAP_IPC_LOCK, or raise the memlock limit"
                                        : "lower buffer_per_cpu");
}

std::uintptr_t address_of(const void* object) { return reinterpret_cast<std::uintptr_t>(object); }

template <typename T>
T acquire(T& field) {
  return std::atomic_ref{field}.load(std::memory_order_acquire);
}

}  // namespace

const EventKernel& EventKernel::real() {
  static const EventKernel kernel;
  return kernel;
}

int EventKernel::open(const perf_event_attr& attr, int cpu, int leader) const {
  return static_cast<int>(
      ::syscall(SYS_perf_event_open, &attr, cpu < 0 ? 0 : -1, cpu, leader, PERF_FLAG_FD_CLOEXEC));
}

int EventKernel::control(int fd, unsigned long request, std::uintptr_t argument) const {
  return ::ioctl(fd, request, argument);
}

EventKernel::Reading EventKernel::read(int fd) const {
  Reading reading;
  return ::read(fd, &reading, sizeof reading) > 0 ? reading : Reading{};
}

bool EventSpec::operator==(const EventSpec& other) const {
  return role == other.role && text_of(attr_bytes(attr)) == text_of(attr_bytes(other.attr)) &&
         filter == other.filter && data_bytes == other.data_bytes && aux_bytes == other.aux_bytes;
}

Result<PerfEvent> PerfEvent::open(EventSpec spec, int cpu, const PerfEvent* leader,
                                  const EventKernel& kernel) {
  PerfEvent event;
  event.kernel_ = &kernel;
  perf_event_attr attr = spec.attr;
  attr.read_format |= PERF_FORMAT_TOTAL_TIME_RUNNING;
  event.fd_.reset(kernel.open(attr, cpu, leader != nullptr ? leader->fd() : -1));
  if (!event.fd_) {
    const int cause = errno;
    return fail_errno(cause, "opening a perf event", remedy_for_open(cause));
  }
  event.spec_ = std::move(spec);
  ITRACE_CHECK(event.identify());
  const std::string& filter = event.spec_.filter;
  if (!filter.empty() && !event.control(PERF_EVENT_IOC_SET_FILTER, address_of(filter.c_str()))) {
    return fail_errno(errno, "filtering a tracepoint");
  }
  if (event.spec_.data_bytes != 0) ITRACE_CHECK(event.map_data(event.spec_.data_bytes));
  if (event.spec_.aux_bytes != 0) {
    event.page().aux_offset = event.data_.size();
    event.page().aux_size = event.spec_.aux_bytes;
    ITRACE_CHECK(event.map_aux());
  }
  return event;
}

Result<PerfEvent> PerfEvent::adopt(UniqueFd fd, EventSpec spec, bool has_ring) {
  PerfEvent event;
  event.fd_ = std::move(fd);
  event.spec_ = std::move(spec);
  event.spec_.data_bytes = event.spec_.aux_bytes = 0;
  ITRACE_CHECK(event.identify());
  if (!has_ring) return event;

  // A live ring accepts only its own size, and that is never the user page alone. Where the ring
  // has been freed, any size is accepted, and gives a fresh and empty one.
  if (event.map_data(0)) return fail(ESTALE, "its ring did not survive");
  Result<> mapped = fail(EINVAL, {});
  for (std::uint64_t size = kPageSize; !mapped && size <= kLargestRing; size *= 2) {
    mapped = event.map_data(size);
    if (!mapped && mapped.error().code != EINVAL) break;
  }
  ITRACE_CHECK(mapped);
  if (event.page().data_offset != kPageSize || event.page().data_size != event.data().size()) {
    return fail(EPROTO, "its user page contradicts the size of its ring");
  }
  event.spec_.data_bytes = event.page().data_size;
  event.spec_.aux_bytes = event.page().aux_size;
  if (event.spec_.aux_bytes != 0) ITRACE_CHECK(event.map_aux());
  return event;
}

bool PerfEvent::control(unsigned long request, std::uintptr_t argument) const {
  return kernel_->control(fd(), request, argument) == 0;
}

Result<> PerfEvent::identify() {
  if (!control(PERF_EVENT_IOC_ID, address_of(&id_)))
    return fail_errno(errno, "reading an event id");
  return {};
}

// A ring that is first mapped read-only is overwritten when full. MAP_POPULATE spares the first
// snapshot a page fault for every 4 KiB.
Result<> PerfEvent::map_data(std::uint64_t bytes) {
  const int protection = spec_.attr.write_backward ? PROT_READ : PROT_READ | PROT_WRITE;
  auto mapping = Mapping::create(fd(), kPageSize + bytes, protection, MAP_SHARED | MAP_POPULATE);
  if (!mapping) return mapping_failure(mapping.error());
  data_ = std::move(*mapping);
  return {};
}

Result<> PerfEvent::map_aux() {
  auto mapping = Mapping::create(fd(), page().aux_size, PROT_READ, MAP_SHARED | MAP_POPULATE,
                                 page().aux_offset);
  if (!mapping) return mapping_failure(mapping.error());
  aux_ = std::move(*mapping);
  return {};
}

void PerfEvent::enable() const { control(PERF_EVENT_IOC_ENABLE); }

void PerfEvent::disable() const { control(PERF_EVENT_IOC_DISABLE); }

void PerfEvent::arm_once() const {
  control(PERF_EVENT_IOC_REFRESH, 1);
  restart();
}

void PerfEvent::run_on() const {
  enable();
  restart();
}

void PerfEvent::restart() const {
  // On some kernels from 6.17 on, a tracepoint that has used up its limit stays deaf until this
  // restarts it.
  std::uint64_t period = 1;
  control(PERF_EVENT_IOC_PERIOD, address_of(&period));
}

PerfEvent::Reading PerfEvent::read() const { return kernel_->read(fd()); }

void PerfEvent::discard_output(bool discard) const {
  control(PERF_EVENT_IOC_PAUSE_OUTPUT, discard ? 1 : 0);
}

Result<> PerfEvent::redirect_to(const PerfEvent& target) const {
  if (!control(PERF_EVENT_IOC_SET_OUTPUT, static_cast<std::uintptr_t>(target.fd()))) {
    return fail_errno(errno, "sharing a ring");
  }
  return {};
}

std::uint32_t PerfEvent::count_programs() const {
  perf_event_query_bpf query{};
  control(PERF_EVENT_IOC_QUERY_BPF, address_of(&query));
  return query.prog_cnt;
}

perf_event_mmap_page& PerfEvent::page() const {
  return *reinterpret_cast<perf_event_mmap_page*>(data_.bytes().data());
}

// Acquire: the bytes before a head must be visible when they are copied.
std::uint64_t PerfEvent::head() const { return acquire(page().data_head); }

std::uint64_t PerfEvent::aux_head() const { return acquire(page().aux_head); }

std::uint64_t PerfEvent::tail() const { return acquire(page().data_tail); }

// Release: the kernel may reuse the bytes only after our copy.
void PerfEvent::set_tail(std::uint64_t tail) const {
  std::atomic_ref{page().data_tail}.store(tail, std::memory_order_release);
}

std::uint64_t PerfEvent::peek(std::string& records) const {
  const std::uint64_t start = tail();
  const std::uint64_t end = head();
  read_forward(data(), start, end, records);
  return end;
}

TimeConversion PerfEvent::time_conversion() const {
  while (true) {  // The page's sequence lock.
    const std::uint32_t before = acquire(page().lock);
    const TimeConversion conversion{acquire(page().time_shift), acquire(page().time_mult),
                                    acquire(page().time_zero), page().cap_user_time_zero != 0};
    if (before % 2 == 0 && acquire(page().lock) == before) return conversion;
  }
}

}  // namespace itrace
