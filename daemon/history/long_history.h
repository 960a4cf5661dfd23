// Feeds the long history from the rings, and gives snapshots their share of it. Loop thread only.
#pragma once

#include <list>

#include "daemon/history/excerpt.h"
#include "daemon/history/harvest.h"
#include "daemon/history/pressure_gauge.h"
#include "daemon/history/unwinding.h"
#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"
#include "daemon/process/tracker.h"
#include "daemon/rings/losses.h"

namespace itrace {

namespace v1 {
class HistoryStatus;
}

class LongHistory final : public Witness {
 public:
  struct Means {
    Loop& loop;
    RingClock& clock;
    RingSet& rings;
    const LossLog& losses;
    Tracker& tracker;
    const PrivacyRules& privacy;
    Store& store;
    CodeCache& code;
    std::vector<const HistoryPart*> sources;
  };

  using Flushed = std::function<void(bool in_time)>;

  explicit LongHistory(Means means);
  ~LongHistory() override { unwinding_.analyst().cancel(); }

  void configure(const HistoryConfig& config);
  // Calls `then` once all that the rings have is on the disk, or after so long.
  void flush(Duration patience, const Flushed& then);
  void testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) override;
  void describe(v1::HistoryStatus& status) const;
  // Why it is not being written, or empty.
  const std::string& problem() const { return problem_; }

 private:
  struct Waiter {
    explicit Waiter(Loop& loop) : patience(loop) {}
    Timer patience;
    Flushed go_on;
    int batches = 0;  // That it still waits for. They are written in order.
  };

  void tick();
  std::uint64_t period_ns() const;  // Of the rings' samples. Zero without them.
  std::uint32_t step() const;
  void gather();
  // Sends what has been gathered to the analyst, unless the machine was idle.
  void close_batch();
  void forget_ended();
  std::shared_ptr<SnapshotInput> make_input(Harvest::Batch batch,
                                            const v1::ClockAnchor& clock) const;
  void send_if_due();
  void on_written(const Result<>& outcome);
  std::optional<PastWanted> wanted_by(const Job& job) const;

  const Means means_;
  const std::string boot_id_;
  HistoryConfig config_{.enabled = false};
  Harvest harvest_;
  PressureGauge pressure_;
  std::uint64_t since_ns_ = 0;  // Older records are in the history already.
  std::uint64_t batch_start_ns_ = 0;
  std::uint64_t next_close_ns_ = 0;
  std::uint64_t next_tidying_ns_ = 0;
  std::uint64_t last_sent_ns_ = 0;
  std::uint32_t thinning_ = 1;
  bool lost_a_batch_ = false;
  bool is_open_ = false;
  bool flush_is_due_ = false;  // One found no room for the open batch.
  int in_flight_ = 0;
  CodeHandle vdso_;
  CodeHandle kernel_;
  std::string problem_;
  std::list<Waiter> waiters_;
  Timer timer_{means_.loop};
  Inbox inbox_{means_.loop};
  const std::function<void(Task)> to_loop_ = inbox_.sender();

  Segments segments_{means_.store};
  Unwinding unwinding_{means_.sources, means_.code};
  Worker writer_{"itraced-history", 8};
  Worker reader_{"itraced-recall", Jobs::kMaxRequested + 2 * Jobs::kMaxTriggered};
};

}  // namespace itrace
