// Feeds the process table from the sideband and /proc, journals it, and has new code saved
// (tracker_code.cc). Loop thread only.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>

#include "daemon/capture/ring_set.h"
#include "daemon/keeper/state_file.h"
#include "daemon/loop/worker.h"
#include "daemon/process/table.h"

namespace itrace {

class Tracker {
 public:
  struct Hooks {
    // Adds the threads that copies of the rings mention.
    std::function<void(Mentions&)> add_mentions;
    // Results have come in from other threads, such as saved code.
    Task learned;
    // The table is about to forget processes.
    Task forgetting;
  };

  Tracker(Loop& loop, PerfClock& clock, RingSet& rings, LossLog& losses, CodeCache& code,
          Ledger journal, Hooks hooks);

  void set_privacy(PrivacyConfig privacy) { privacy_ = std::move(privacy); }
  const PrivacyConfig& privacy() const { return privacy_; }
  // Since when the table has had every report of the dump watch. Zero while that does not run.
  void set_dumps_watched_since(std::uint64_t time_ns) { dumps_watched_since_ns_ = time_ns; }
  std::uint64_t dumps_watched_since() const { return dumps_watched_since_ns_; }

  // At start-up, once the rings are adopted: rebuilds the table from the journal. False if there
  // was none.
  bool replay();
  // At start-up, once the sideband runs: waits a few seconds at most for a scan of /proc.
  void await_scan();
  // Scans /proc in the background, because sideband since that time may be missing.
  void rescan(std::uint64_t since_ns);

  // Applies all sideband written so far.
  void drain();
  // The kernel has woken us: drains, and goes on polling for as long as records keep coming.
  void wake();
  // Called now and then: drains, and gives back the memory that a storm has left.
  void tidy();
  // Asks again, now and every few minutes, for the code of running programs that could not be
  // saved: the disk or a quota may have room by now.
  void retry_saving();
  // Asks for files that a snapshot needs, and whose saving has ended: see CodeCache::secure().
  void secure(const std::vector<ProcessTable::Unsaved>& files,
              const std::function<CodeCache::Done(std::size_t index)>& done_for);

  // Reads the user and cgroup of these processes again, and then calls `done`.
  void refresh(const std::vector<std::int32_t>& pids, Task done);
  // The same, with their command lines, and nobody waiting.
  void inspect(const std::vector<std::int32_t>& pids);
  // Notes what has been read about a process.
  void identify(state::Identity identity);
  // The same for what was read from /proc a while after each `time_ns`. Where the pid has been
  // reused since, or has called exec, it may be about another program, and is dropped.
  void identify_if_current(std::vector<state::Identity> identities);

  ProcessTable& table() { return table_; }
  std::int64_t wall_time(std::uint64_t time_ns) { return clock_.to_wall(time_ns); }
  std::uint64_t records_seen() const { return records_seen_; }
  std::uint64_t records_lost() const { return records_lost_; }

 private:
  struct Youngster {
    std::int32_t pid;
    std::uint64_t start_ns;
    std::chrono::steady_clock::time_point due;
  };

  void poll(int round);
  bool drain_sideband();
  void note_lost(const Group& group, Bytes record, std::uint64_t since_ns);
  void commit(state::Change& change);
  void record(const state::Change& change);
  void write_checkpoint();
  void follow_up(bool from_scan);
  void save(const std::vector<ProcessTable::Unsaved>& files, bool backlog);
  std::optional<MappedFile> choose_mapper(const ProcessTable::Unsaved& unsaved, bool backlog);
  void on_saved(const ProcessTable::Unsaved& unsaved, CodeHandle code);
  void save_in_place_of_exited();
  void fetch_command_lines(std::vector<std::int32_t> pids);
  void inspect_survivors();
  void sweep();
  void start_scan();
  void on_scanned(state::Change& change);
  // Gives a function by which any thread can have a task run on the loop.
  std::function<void(Task)> sender();
  void receive();

  Loop& loop_;
  PerfClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  CodeCache& code_;
  Ledger journal_;
  Hooks hooks_;
  ProcessTable table_;
  PrivacyConfig privacy_;
  std::uint64_t dumps_watched_since_ns_ = 0;

  std::uint64_t checkpoint_bytes_ = 0;
  bool journal_broken_ = false;
  std::chrono::steady_clock::time_point next_sweep_;
  std::map<std::uint64_t, std::uint64_t> tails_;  // By event id.
  std::map<int, std::uint64_t> last_record_ns_;   // By CPU.
  std::set<std::uint64_t> busy_;                  // Sideband events that had records of late.
  std::set<std::uint64_t> silenced_;              // Those whose doorbell is off.
  std::string unsorted_;
  state::Change batch_;
  std::string entry_;
  Timer poll_timer_;
  bool storm_ = false;
  std::deque<Youngster> young_;
  Timer young_timer_;
  bool scanning_ = false;
  bool awaiting_first_scan_ = false;
  std::optional<std::uint64_t> rescan_since_;
  Timer rescan_timer_;
  Timer retry_timer_;
  std::vector<ProcessTable::Unsaved> crowded_out_;
  Timer crowded_timer_;
  std::uint64_t vanished_copies_ = 0;
  std::uint64_t records_seen_ = 0;
  std::uint64_t records_lost_ = 0;
  std::uint64_t tidied_at_ = 0;  // In records.

  // Results from other threads, for the loop to apply. Code callbacks may outlive the tracker.
  struct Mailbox {
    std::mutex mutex;
    std::condition_variable arrived;
    std::vector<Task> tasks;
  };
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  Worker quick_{"itraced-proc", 256};
  Worker slow_{"itraced-scan", 1};
  // On its own, since a process can keep its arguments on a mount that never answers.
  Worker command_lines_{"itraced-argv", 256};
};

}  // namespace itrace
