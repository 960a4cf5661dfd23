// Perf events in memory files, with the rules of the real ones that the daemon's order relies on.
#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "daemon/rings/group.h"

namespace itrace {

class FakeKernel final : public EventKernel {
 public:
  struct Call {
    std::uint64_t event_id;
    unsigned long request;  // Zero for a read.
  };

  int open(const perf_event_attr& attr, int cpu, int leader) const override;
  int control(int fd, unsigned long request, std::uintptr_t argument) const override;
  Reading read(int fd) const override;

  // A tracepoint is hit. One that was armed once stops, and its group with it.
  void hit(const PerfEvent& event);
  bool runs(const PerfEvent& event) const;
  // Appends to a forward ring.
  static void write(const PerfEvent& event, std::string_view records);
  // Appends to a ring that is overwritten, unless its output is paused.
  void overwrite(const PerfEvent& event, std::string_view records) const;
  static void write_trace(const PerfEvent& event, std::string_view trace);

  // Heard before each ioctl or read takes effect, on the caller's thread.
  std::function<void(Call)> on_call;

 private:
  struct Event {
    std::uint64_t id = 0;
    int leader = -1;
    bool enabled = false;
    bool paused = false;
    int hits_left = 0;
    Reading reading;
  };

  bool runs(const Event& event) const;

  mutable std::mutex mutex_;
  mutable std::map<int, Event> events_;  // By descriptor.
  mutable std::uint64_t last_id_ = 0;
};

}  // namespace itrace
