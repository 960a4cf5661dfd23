// Feeds the process table from the sideband, and has it forget what no ring mentions. Loop thread
// only.
#pragma once

#include <set>
#include "daemon/process/journal.h"
#include "daemon/process/pod_finder.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

class Tracker {
 public:
  Tracker(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, Journal& journal);

  // At start-up, once the rings are adopted: rebuilds the table. False if there was no journal.
  bool replay();
  // Applies all sideband written so far.
  void drain();
  // The kernel has woken us: drains, and goes on polling for as long as records keep coming.
  void wake();
  // Called now and then: drains, and gives back the memory that a storm has left.
  void tidy();
  // Announces what the latest changes to the table have brought.
  void follow_up(bool from_scan);

  Journal& journal() { return journal_; }
  ProcessTable& table() { return table_; }
  PodFinder& pod_finder() { return pod_finder_; }
  bool is_polling() const { return poll_timer_.pending(); }
  bool in_storm() const { return storm_; }
  std::uint64_t records_seen() const { return records_seen_; }
  std::uint64_t records_lost() const { return records_lost_; }

  // New files of code, and whether they were mapped some time ago.
  Signal<const std::vector<ProcessTable::Unsaved>&, bool> mapped;
  // The pids of new programs that still run.
  Signal<const std::vector<std::int32_t>&> started;
  // A process has made code in memory.
  Signal<std::int32_t> compiling;
  // Sideband from this time on may have been missed.
  Signal<std::uint64_t> missed;
  // The table is about to forget processes. Listeners add those that they still need.
  Signal<Mentions&> forgetting;

 private:
  void poll(int round);
  bool drain_sideband();
  void note_lost(const Group& group, Bytes record, std::uint64_t since_ns);
  void sweep();

  RingClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  Journal& journal_;
  ProcessTable& table_;
  PodFinder pod_finder_{journal_};

  std::chrono::steady_clock::time_point next_sweep_;
  std::map<int, std::uint64_t> last_record_ns_;  // By CPU.
  std::set<std::uint64_t> busy_;                 // Sideband events that had records of late.
  std::set<std::uint64_t> silenced_;             // Those whose doorbell is off.
  std::string unsorted_;
  state::Change batch_;
  Timer poll_timer_;
  bool storm_ = false;
  std::uint64_t records_seen_ = 0;
  std::uint64_t records_lost_ = 0;
  std::uint64_t tidied_at_ = 0;  // In records.
};

}  // namespace itrace
