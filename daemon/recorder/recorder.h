// Puts the parts of the recorder together, starts and stops them, and serves the API with them.
// Each part knows only those above it in the list of members. Loop thread only, but where
// RecorderControl says otherwise.
#pragma once

#include <future>
#include "daemon/api/service/control.h"
#include "daemon/bugs/sorter.h"
#include "daemon/courier/post_office.h"
#include "daemon/history/long_history.h"
#include "daemon/privacy/privacy.h"
#include "daemon/recorder/pause.h"
#include "daemon/recorder/upkeep.h"
#include "daemon/snapshot/publisher.h"
#include "daemon/sources/pt/control.h"
#include "daemon/sources/runtimes/runtimes.h"
#include "daemon/sources/waits/control.h"
#include "daemon/status/bulletin.h"
#include "daemon/status/report.h"
#include "daemon/triggers/triggers.h"

namespace itrace {

class Recorder final : public RecorderControl {
 public:
  struct Options {
    std::string runtime_dir;
    bool supervised = false;  // systemd, or the like, manages the keeper.
  };

  // Adopts whatever the keeper holds, and records. If that fails, what was adopted stays there.
  static Result<std::unique_ptr<Recorder>> start(Loop& loop, Store& store, CodeCache& code,
                                                 const Config& config, const Options& options);
  // `state` must be open.
  Recorder(Loop& loop, Store& store, CodeCache& code, PerfClock clock, std::unique_ptr<State> state,
           const Inheritance& held, Options options);
  ~Recorder() override { poller_.stop(); }

  // Whether this machine has the sources, CPUs and memory that `config` asks for. It opens no ring
  // but its clock's, so a daemon may be running.
  static Result<> check_machine(const Config& config);
  // The rings that `config` would have, or why it cannot work. Changes nothing.
  Result<Layout> plan(const Config& config) const { return upkeep_.plan(config); }
  void configure(const Config& config, Layout layout);
  // Shown in `status` until it is set to be empty.
  void set_config_problem(std::string problem) { config_problem_ = std::move(problem); }
  // Calls `then` when the snapshots in progress and the history are written, or after some seconds.
  void finish_work(const Task& then);
  // A clean stop: without systemd, this ends the keeper and so frees every ring.
  void shut_down();
  Bulletin& bulletin() { return bulletin_; }
  // One line for `systemctl status`.
  std::string summary() const;

  v1::Status status() override;
  void take(const SnapshotRequest& request, const Requester& who, Taking taking) override;
  std::shared_ptr<void> anticipate_request() override;
  void pause(std::optional<Duration> length) override { pause_.begin(length); }
  void resume() override { pause_.end(); }
  Token lend(v1::LendResponse& response) override;
  void add_trigger(TriggerConfig config,
                   std::function<void(Result<v1::TriggerStatus>)> done) override;
  v1::ListTriggersResponse list_triggers() override { return triggers_.list(); }
  std::vector<const v1::Bug*> list_bugs(const Matcher& match, std::int64_t since_ns) override {
    return bugs_.list(match, since_ns);
  }
  Result<> remove_trigger(const std::string& name) override;
  Token watch(std::function<void(const v1::Event&)> listener) override {
    return bulletin_.watch(std::move(listener));
  }
  void prepare_for_sleep(bool sleeping) override;

 private:
  Result<> begin(const Config& config, State::Inherited left);
  void tick();
  void inspect(bool thorough);
  void queue(const SnapshotRequest& request, const Requester& who, const Taking& taking,
             Holds holds);

  Loop& loop_;
  Store& store_;
  const Options options_;
  PerfClock clock_;
  const Proc proc_{};
  // The kernel takes long to verify them, so these are loaded beside the others.
  std::future<Result<WaitWatch>> coming_waits_;
  std::future<Result<BpfPrograms>> coming_samples_;
  // Attached first, so that its records are there when a notice comes.
  const Result<BpfPrograms> death_watch_;
  const Result<BpfWatch> watch_;
  const Result<WaitWatch> wait_watch_;
  Abilities abilities_ = Abilities::discover(clock_.follows_tsc());

  const std::unique_ptr<State> state_;
  LossLog losses_{*state_};
  RingSet rings_{clock_, losses_, *state_};
  WaitControl waits_{wait_watch_, rings_, *state_, abilities_};
  RuntimeControl runtimes_;
  Brake brake_{rings_};
  Poller poller_{loop_, rings_};

  Journal journal_;
  Tracker tracker_{loop_, clock_, rings_, losses_, journal_};
  Privacy privacy_{clock_, rings_, *state_, tracker_, watch_};
  CodeFetcher fetcher_;
  Inspector inspector_{loop_, clock_, proc_, tracker_};

  Jobs jobs_{loop_, clock_, *state_};
  CopyQueue queue_;
  Sequence sequence_{loop_, clock_, rings_, losses_, *state_, poller_, jobs_, queue_};
  PtControl pt_{rings_, *state_};
  Pause pause_{loop_, clock_, rings_, losses_, *state_, sequence_};
  const std::shared_ptr<LongHistory> history_;
  Publisher publisher_;

  BugLedger bugs_;
  Rules rules_;
  Dispatcher dispatcher_{*state_, proc_,  tracker_, inspector_, privacy_.rules(),
                         rules_,  brake_, jobs_,    rings_,     bugs_};
  Intake intake_{{clock_, rings_, losses_, *state_, poller_, sequence_, proc_, tracker_, inspector_,
                  rules_, brake_, dispatcher_}};
  Signal<const SocketMessage&> messages_;
  Triggers triggers_;
  Upkeep upkeep_{loop_, clock_, abilities_, rings_, rules_};

  Bulletin bulletin_{losses_, jobs_};
  RingReport report_;
  Sorter sorter_{loop_, store_, bugs_};
  PostOffice post_office_{loop_, store_, bugs_};

  bool adopted_ = false;
  std::int64_t recording_since_ = 0;
  std::string config_problem_;
  std::string notice_problem_;
  Timer tick_timer_{loop_};
  Timer finish_timer_{loop_};
};

}  // namespace itrace
