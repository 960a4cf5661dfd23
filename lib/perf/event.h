// One perf event: its descriptor and its rings.
#pragma once

#include <string>

#include "lib/base/fd.h"
#include "lib/base/mapping.h"
#include "lib/perf/record.h"

namespace itrace {

// What an event does in its group. The numbers are stored in the state file.
enum class EventRole : std::uint32_t {
  kMain = 0,        // The group's reason to exist.
  kLeader = 1,      // The crash tracepoint, or a dummy in its place, that the main event follows.
  kRedirected = 2,  // Writes into the main event's ring.
  kDoorbell = 3,    // Wakes the daemon at the first new mapping.
  kNudge = 4,       // Makes the kernel schedule the group anew; see Group::switch_events().
};

struct EventSpec {
  EventRole role = EventRole::kMain;
  perf_event_attr attr{};
  std::string filter;
  std::uint64_t data_bytes = 0;  // Without the user page. A backward ring is overwritten.
  std::uint64_t aux_bytes = 0;   // Always overwritten.

  bool operator==(const EventSpec& other) const;
};

// The system calls behind a PerfEvent. Its rings are mapped from the descriptor. Safe on any
// thread.
class EventKernel {
 public:
  struct Reading {
    std::uint64_t count = 0;
    std::uint64_t running_ns = 0;
    std::uint64_t lost = 0;  // Records that found no room, if its attr has PERF_FORMAT_LOST.
  };

  static const EventKernel& real();
  virtual ~EventKernel() = default;

  // These two return and set errno as perf_event_open(2) and ioctl(2) do.
  virtual int open(const perf_event_attr& attr, int cpu, int leader) const;
  virtual int control(int fd, unsigned long request, std::uintptr_t argument) const;
  virtual Reading read(int fd) const;
};

class PerfEvent {
 public:
  using Reading = EventKernel::Reading;

  // Opens the event disabled, on a CPU or, with `cpu` -1, on the calling thread, and maps its
  // rings.
  static Result<PerfEvent> open(EventSpec spec, int cpu, const PerfEvent* leader = nullptr,
                                const EventKernel& kernel = EventKernel::real());
  // Takes over a live event. The sizes in `spec` are replaced by what the kernel says. ESTALE if
  // the event should have a ring, and nobody kept it mapped.
  static Result<PerfEvent> adopt(UniqueFd fd, EventSpec spec, bool has_ring);

  const EventSpec& spec() const { return spec_; }
  int fd() const { return fd_.get(); }
  std::uint64_t id() const { return id_; }

  // These interrupt the event's CPU and wait for it. They fail only for a CPU that has gone, which
  // the watchdog notices.
  void enable() const;
  void disable() const;
  // Enables the event until its next hit. The kernel adds to the limit, so an event that is still
  // armed must not be armed again.
  void arm_once() const;
  // Enables an event that has had its hit, with no limit.
  void run_on() const;
  Reading read() const;

  void discard_output(bool discard) const;
  Result<> redirect_to(const PerfEvent& target) const;
  // How many BPF programs other tools have put on its tracepoint. Each can drop the hits.
  std::uint32_t count_programs() const;

  Bytes data() const { return data_.bytes().subspan(kPageSize); }
  Bytes aux() const { return aux_.bytes(); }
  std::uint64_t mapped_data_bytes() const { return data_.size(); }
  std::uint64_t aux_offset() const { return aux_ ? page().aux_offset : 0; }
  std::uint64_t head() const;
  std::uint64_t aux_head() const;  // Stale unless the event is stopped.
  // Forward rings only.
  std::uint64_t tail() const;
  void set_tail(std::uint64_t tail) const;
  // Appends the unread records of a forward ring, and returns the position after them.
  std::uint64_t peek(std::string& records) const;

  TimeConversion time_conversion() const;

 private:
  bool control(unsigned long request, std::uintptr_t argument = 0) const;
  Result<> identify();
  void restart() const;
  Result<> map_data(std::uint64_t bytes);
  Result<> map_aux();
  perf_event_mmap_page& page() const;

  const EventKernel* kernel_ = &EventKernel::real();
  EventSpec spec_;
  std::uint64_t id_ = 0;
  UniqueFd fd_;
  Mapping data_;
  Mapping aux_;  // Unmapped first.
};

}  // namespace itrace
