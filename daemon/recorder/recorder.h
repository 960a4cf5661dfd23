// The recorder: owns the rings, the process table and the triggers, and ties them to the keeper.
// recorder.cc has its life cycle, commands.cc what clients ask of it, incidents.cc the path from a
// crash to a snapshot, and status.cc what it reports. Loop thread only.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "daemon/bpf/dump_watch.h"
#include "daemon/capture/losses.h"
#include "daemon/capture/poller.h"
#include "daemon/keeper/link.h"
#include "daemon/privacy/census.h"
#include "daemon/recorder/control.h"
#include "daemon/trigger/connector.h"
#include "daemon/trigger/dispatcher.h"
#include "daemon/trigger/request_socket.h"

namespace itrace {

class Recorder final : public RecorderControl {
 public:
  struct Options {
    std::string runtime_dir;
    bool supervised = false;  // systemd manages the keeper.
  };

  // Adopts whatever the keeper holds, and records. If that fails, what was adopted stays there.
  static Result<std::unique_ptr<Recorder>> start(Loop& loop, Store& store, CodeCache& code,
                                                 const Config& config, const Options& options);
  Recorder(Loop& loop, Store& store, CodeCache& code, PerfClock clock, const Options& options);
  ~Recorder() override;

  // Whether this machine has the sources, CPUs and memory that `config` asks for. It opens no ring
  // but its clock's, so a daemon may be running.
  static Result<> check_machine(const Config& config);
  // The rings that `config` would have, or why it cannot work. Changes nothing.
  Result<Layout> plan(const Config& config) const;
  void configure(const Config& config, Layout layout);
  // Shown in `status` until it is set to be empty.
  void set_config_problem(std::string problem) { config_problem_ = std::move(problem); }
  // Calls `done` when the snapshots in progress are written, or after some seconds.
  void finish_work(Task done);
  // A clean stop: without systemd, this ends the keeper and so frees every ring.
  void shut_down();
  void announce_removal(const std::string& id, const std::string& why);
  // One line for `systemctl status`.
  std::string summary() const;

  v1::Status status() override;
  void take(const v1::TakeSnapshotRequest& request, const Requester& who,
            std::function<void(Result<v1::Snapshot>)> done) override;
  Result<> pause(const v1::PauseRequest& request) override;
  Result<> resume() override;
  Result<Token> lend(v1::LendResponse& response) override;
  void add_trigger(const v1::AddTriggerRequest& request,
                   std::function<void(Result<v1::TriggerStatus>)> done) override;
  v1::ListTriggersResponse list_triggers() override;
  Result<> remove_trigger(const std::string& name) override;
  Token watch(std::function<void(const v1::Event&)> listener) override;
  void prepare_for_sleep(bool sleeping) override;

 private:
  // recorder.cc
  Result<> begin(const Config& config);
  state::Recorder inherit(std::vector<std::shared_ptr<Capture>>& captures);
  void build_parts();
  void take_config(const Config& config);
  void connect_dump_watch();
  Result<Layout> layout_for(const Config& config, bool handled_signals) const;
  Result<> check_sources() const;
  void follow_triggers();
  void tick();
  void inspect(bool thorough);
  void before_close(const std::vector<Group*>& resized);
  void groups_changed();
  void persist();
  std::vector<Keepsake> keepsakes();

  // commands.cc
  void pause_until(std::int64_t wall_ns);

  // incidents.cc
  Result<> listen_for_incidents();
  void glance(std::int32_t pid);
  void on_notices();
  void on_report(const itrace_wire_message& message, const ucred& sender,
                 std::shared_ptr<void> connection);
  bool name_crashed_process(const itrace_wire_message& message, const ucred& sender,
                            Incident& incident);
  void report(Incident incident);
  void service_soon();
  void service(bool force_copy = false);
  void hold_or_resume_pt();
  void add_mentions(Mentions& mentions) const;
  void dispatch_notices();
  void rearm();

  // status.cc
  void describe_source(GroupKind kind, std::uint64_t now, v1::SourceStatus& source);
  std::pair<std::string, std::string> source_state(GroupKind kind) const;
  std::pair<std::string, std::string> crash_detection() const;
  std::string state() const;
  void on_finished(const v1::Snapshot& header, const Result<v1::Snapshot>& outcome, Duration took);
  void on_loss(const v1::Loss& loss);
  void publish(const std::string& kind, const std::string& message, v1::Event event = {});

  Loop& loop_;
  Store& store_;
  CodeCache& code_;
  const Options options_;
  PerfClock clock_;
  Abilities abilities_;
  const Result<DumpWatch> dump_watch_ = DumpWatch::open();
  std::string dump_problem_;
  PrivacyCensus census_;
  Config config_;
  std::string config_problem_;
  std::string state_problem_;
  std::string last_failure_;
  LossLog losses_;
  RingSet rings_;
  KeeperLink keeper_;
  std::optional<StateFile> state_file_;
  bool started_ = false;
  bool adopted_ = false;
  bool handled_signals_ = false;
  std::int64_t recording_since_ = 0;
  std::int64_t paused_until_ = 0;
  std::map<std::string, std::uint64_t> capture_keys_;  // By the id of a copy's first job.
  std::uint64_t next_capture_key_ = kFirstCaptureKey;

  // Made once the state file is known.
  std::optional<Tracker> tracker_;
  std::optional<Pipeline> pipeline_;
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<RequestSocket> request_socket_;
  Result<std::unique_ptr<CrashConnector>> connector_;
  UniqueFd uevents_;
  std::optional<FdWatch> uevent_watch_;
  Timer tick_timer_;
  Timer hotplug_timer_;
  Timer pause_timer_;
  Timer service_timer_;
  Timer flood_timer_;
  Timer finish_timer_;
  Task when_idle_;
  std::weak_ptr<void> loan_;
  std::uint64_t pt_held_since_ = 0;  // Zero unless PT is stopped for a trigger.
  std::uint64_t flood_began_ns_ = 0;
  int flood_wakeups_ = 0;

  v1::Counters counters_;
  std::vector<std::weak_ptr<std::function<void(const v1::Event&)>>> listeners_;
  std::map<std::uint64_t, std::uint64_t> history_starts_;  // By event id.
  std::uint64_t history_stale_at_ = 0;

  // What the polling thread read about processes that were about to vanish.
  std::mutex glances_mutex_;
  std::vector<state::Identity> glances_;
  // Tokens may outlive the recorder, and look here first.
  std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  Poller poller_;  // Last, since its thread uses the rest.
};

}  // namespace itrace
