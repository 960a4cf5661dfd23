// Stops and starts one CPU's trace, together with the switch records that say whose it is. Safe on
// any thread, and even after its group has been closed.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "daemon/rings/group.h"
#include "itrace/state/state.pb.h"

namespace itrace {

// The trace stays stopped for as long as any hold on its gate lives.
using Hold = std::shared_ptr<Gate>;
using Holds = std::vector<Hold>;

class Gate : public std::enable_shared_from_this<Gate> {
 public:
  static constexpr int kMaxGaps = 32;

  // What the kernel said when the trace last stopped.
  struct Stop {
    Origin origin{.pid = -1, .tid = -1};
    bool partial = false;
  };
  // In the order in which they should be stopped.
  enum class Use { kSubject, kBusy, kIdle };

  // It touches no event.
  Gate(const Group& group, state::TraceGaps gaps, bool wanted);
  // The group is about to go.
  void close();

  int cpu() const { return cpu_; }
  Hold hold();
  // Whether it should run while nobody holds it.
  void set_wanted(bool wanted);
  // Tells it that the kernel has stopped the group, or that the group is about to be re-armed.
  void set_frozen(bool frozen);

  // By the newest switches. `id` is a pid or a tid, or zero for nobody.
  Use use(std::int32_t id) const;
  // False if another thread may have come to run while the switch records were stopped.
  bool knows_who_runs() const;
  // How many holds there have been. Null during one.
  std::optional<std::uint64_t> holds_so_far() const;
  // Reading it makes room for the kernel to report the next.
  Stop last_stop();
  state::TraceGaps gaps() const;
  // Of the stop that began at that time, until now if it lasts.
  std::uint64_t length_of_stop(std::uint64_t start_ns) const;

 private:
  void release();
  void read_stops();
  std::uint64_t now() const;
  // Begins, ends or renames the latest gap, as the causes now are.
  void note_gap();

  const int cpu_;
  mutable std::mutex mutex_;
  const Group* group_;  // Null once it is closed.
  bool wanted_;
  bool frozen_ = false;
  std::size_t holds_ = 0;
  std::uint64_t holds_so_far_ = 0;
  Stop last_stop_;
  state::TraceGaps gaps_;
};

}  // namespace itrace
