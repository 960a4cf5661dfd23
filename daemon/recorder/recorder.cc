#include "daemon/recorder/recorder.h"

#include <google/protobuf/util/time_util.h>
#include <algorithm>
#include "daemon/store/store.h"
#include "daemon/tables/tables.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using google::protobuf::util::TimeUtil;

constexpr auto kTick = 2s;
constexpr std::size_t kRecentBugs = 32;

// Exists while a daemon records, so that the next can tell a crash of both processes from a stop.
std::string marker_path(const Recorder::Options& options) {
  return options.runtime_dir + "/recording";
}

}  // namespace

Result<std::unique_ptr<Recorder>> Recorder::start(Loop& loop, Store& store, CodeCache& code,
                                                  const Config& config, const Options& options) {
  ITRACE_TRY(clock, PerfClock::open());
  auto state = std::make_unique<State>(loop, options.runtime_dir, options.supervised);
  State::Inherited left = state->inherit();
  if (const auto opened = state->open(); !opened) {
    state->dismiss();
    return fail(opened.error());
  }
  auto recorder = std::make_unique<Recorder>(loop, store, code, std::move(clock), std::move(state),
                                             left.held, options);
  if (const auto begun = recorder->begin(config, std::move(left)); !begun) {
    if (!recorder->adopted_) recorder->shut_down();
    return fail(begun.error());
  }
  return recorder;
}

Recorder::Recorder(Loop& loop, Store& store, CodeCache& code, PerfClock clock,
                   std::unique_ptr<State> state, const Inheritance& held, Options options)
    : loop_(loop),
      store_(store),
      options_(std::move(options)),
      clock_(std::move(clock)),
      coming_waits_(
          std::async(std::launch::async, WaitWatch::open, kFirstLinkKey, std::cref(held))),
      coming_samples_(
          std::async(std::launch::async, open_sample_watch, kFirstLinkKey, std::cref(held))),
      death_watch_(open_death_watch(kFirstLinkKey, held)),
      watch_(BpfWatch::open(kFirstLinkKey, held)),
      wait_watch_(coming_waits_.get()),
      state_(std::move(state)),
      runtimes_(coming_samples_.get(), rings_, *state_, abilities_),
      journal_(state_->journal(),
               [&code](SavedCode saved) { return code.restore(std::move(saved)); }),
      fetcher_(loop, clock_, proc_, tracker_, privacy_.rules(), code),
      queue_(loop, *state_, jobs_,
             {clock_, rings_, abilities_, {sources().rbegin(), sources().rend()}}),
      history_(
          std::make_shared<LongHistory>(LongHistory::Means{loop,
                                                           clock_,
                                                           rings_,
                                                           losses_,
                                                           tracker_,
                                                           privacy_.rules(),
                                                           store,
                                                           code,
                                                           {sources().begin(), sources().end()}})),
      publisher_(loop, jobs_,
                 {losses_,
                  tracker_,
                  inspector_,
                  privacy_.rules(),
                  fetcher_,
                  store,
                  {sources().begin(), sources().end()},
                  make_witnesses(loop, clock_, rings_, proc_, tracker_, wait_watch_, history_)}),
      triggers_(rules_,
                {loop, clock_, proc_, abilities_, rings_, poller_, sequence_, jobs_, tracker_,
                 rules_, intake_, messages_, privacy_.probe_program(), wait_watch_},
                make_detector),
      report_(clock_, rings_, sources()) {
  abilities_.bpf_notices = watch_.has_value();
  rings_.changed.listen([this] {
    Result<> connected = watch_ ? connect_notices(rings_, *watch_) : Result<>{};
    if (connected && death_watch_) connected = connect_death_watch(rings_, *death_watch_);
    notice_problem_ = connected ? "" : "crashes may be missed: " + connected.error().describe();
  });
  state_->saving.listen(
      [this](state::Recorder& saved) { saved.set_recording_since(recording_since_); });
  if (watch_ && death_watch_) state_->keep(death_watch_->descriptors());
  poller_.sideband_came.listen([this] { tracker_.wake(); });
  upkeep_.hotplug.listen([this] { inspect(true); });
  const auto publish_as = [this](const char* kind) {
    return [this, kind](const std::string& message) { bulletin_.publish(kind, message); };
  };
  dispatcher_.suppressed.listen(publish_as("trigger_suppressed"));
  pt_.changed.listen(publish_as("state_changed"));
  pause_.changed.listen(publish_as("state_changed"));
  jobs_.finished.listen(
      [this](const v1::Snapshot& header, const auto& /*outcome*/, Duration /*took*/) {
        if (header.trigger().kind() == TriggerKind::kCrash) sorter_.wake();
        post_office_.wake();
      });
  sorter_.analysed.listen(std::bind_front(&Bulletin::announce_analysis, &bulletin_));
  sorter_.analysed.listen([this](const auto&...) { post_office_.wake(); });
}

Result<> Recorder::begin(const Config& config, State::Inherited left) {
  adopted_ = rings_.adopt(left);
  rings_.changed();
  privacy_.configure(config.privacy);
  waits_.configure(config);
  history_->configure(config.history);
  triggers_.configure(config.triggers);
  ITRACE_TRY(layout, upkeep_.plan(config));

  const state::Recorder& saved = left.saved;
  recording_since_ = adopted_ ? saved.recording_since() : wall_clock_ns();
  losses_.restore(saved, clock_.now());
  dispatcher_.restore(saved);
  post_office_.configure(config);
  jobs_.restore(left, [this](const std::string& id) { return store_.contains(id); });
  const bool replayed = tracker_.replay();
  tracker_.pod_finder().configure(config.bundles);
  privacy_.take_over(left, replayed);
  left.held.clear();  // An event that was not adopted may hold the PMU.
  if (adopted_) tracker_.drain();
  state_->begin();
  state_->persist();  // Frees what the keeper holds and the state does not list, and counts the
                      // adoption.
  // Frozen crashes come first, before anything is restarted or replaced.
  sequence_.run(true);
  pause_.restore(saved);

  upkeep_.apply(config, std::move(layout));
  ITRACE_CHECK(upkeep_.check_sources());
  if (adopted_) {
    log::info("adopted the rings of the last daemon, with their history");
    if (!replayed) inspector_.rescan(0);
  } else if (::access(marker_path(options_).c_str(), F_OK) == 0) {
    losses_.add(make_loss({"all",
                           {},
                           LossReason::kFreshStart,
                           "the daemon and the keeper had both died, so recording started afresh"},
                          0, clock_.now()));
  }
  (void)open_file(marker_path(options_), O_WRONLY | O_CREAT, 0600);
  inspector_.await_scan();
  fetcher_.retry_saving();
  CodeCache& code = fetcher_.cache();
  code.start_collecting();
  code.save_vdso([](const CodeHandle&) {});  // So that the first snapshot need not wait for them.
  code.save_kernel_symbols([](const CodeHandle&) {});
  ITRACE_CHECK(triggers_.start(options_.runtime_dir));
  upkeep_.watch_hotplug();

  state_->persist();
  tick_timer_.start(kTick, [this] { tick(); });

  if (!privacy_.problem().empty()) log::warn("{}", privacy_.problem());
  report_.log();
  return {};
}

Result<> Recorder::check_machine(const Config& config) {
  ITRACE_TRY(clock, PerfClock::open());
  Abilities abilities = Abilities::discover(clock.follows_tsc());
  if (::access("/sys/kernel/btf/vmlinux", F_OK) == 0)
    abilities.bpf_waits = abilities.bpf_runtimes = {};
  ITRACE_CHECK(make_layout(ring_kinds(),
                           {config, config.wants_handled_signals(), abilities, Cpus::read()},
                           physical_memory()));
  return {};
}

void Recorder::configure(const Config& config, Layout layout) {
  privacy_.configure(config.privacy);
  waits_.configure(config);
  history_->configure(config.history);
  triggers_.configure(config.triggers);
  post_office_.configure(config);
  tracker_.pod_finder().configure(config.bundles);
  upkeep_.apply(config, std::move(layout));
  fetcher_.retry_saving();
  state_->persist();
}

void Recorder::tick() {
  tick_timer_.start(kTick, [this] { tick(); });
  tracker_.tidy();
  fetcher_.replace_vanished();
  fetcher_.memory_programs().tidy();
  triggers_.tick();
  inspect(false);
}

void Recorder::inspect(bool thorough) {
  const std::uint64_t losses = losses_.total();
  const std::string before = summary();
  if (upkeep_.inspect(thorough) || thorough) triggers_.rearm();
  const std::vector<Group*> groups = rings_.groups();
  if (std::any_of(groups.begin(), groups.end(), [](const Group* group) { return group->fired(); }))
    sequence_.run_soon();
  if (losses != losses_.total()) state_->persist();
  if (const std::string after = summary(); after != before)
    bulletin_.publish("state_changed", after);
}

void Recorder::finish_work(const Task& then) {
  const Task done = [this, then] { history_->flush(2s, [then](bool /*in_time*/) { then(); }); };
  sequence_.run();
  if (jobs_.idle()) return done();
  jobs_.finished.listen([this, done](const auto&...) {
    if (jobs_.idle()) loop_.post(done);
  });
  finish_timer_.start(2s, [this, done] {
    queue_.stop_running_on();
    publisher_.hurry();
    sequence_.run_soon();
    finish_timer_.start(15s, done);
  });
}

void Recorder::shut_down() {
  ::unlink(marker_path(options_).c_str());
  state_->dismiss();
}

std::string Recorder::summary() const {
  return fmt::format("{}; {} snapshots saved", report_.summary(),
                     bulletin_.counters().snapshots_saved());
}

v1::Status Recorder::status() {
  tracker_.drain();
  v1::Status status;
  describe_host(*status.mutable_host());
  status.set_pid(::getpid());
  status.set_keeper_pid(state_->keeper_pid());
  *status.mutable_recording_since() = TimeUtil::NanosecondsToTimestamp(recording_since_);
  status.set_adopted(adopted_);
  if (pause_.until() != 0)
    *status.mutable_paused_until() = TimeUtil::NanosecondsToTimestamp(pause_.until());
  report_.describe(status);
  status.mutable_losses()->Add(losses_.notable().begin(), losses_.notable().end());
  triggers_.describe(status);
  privacy_.describe(status);
  store_.status(*status.mutable_store());
  history_->describe(*status.mutable_history());
  post_office_.describe(status);
  const std::vector<const v1::Bug*> bugs = bugs_.list();
  for (const v1::Bug* bug : std::span{bugs}.last(std::min(bugs.size(), kRecentBugs)))
    *status.add_recent_bugs() = *bug;

  v1::MemoryStatus& memory = *status.mutable_memory();
  const auto [running, exited] = tracker_.table().counts();
  memory.set_copy_bytes(jobs_.copy_bytes());
  memory.set_live_processes(running);
  memory.set_exited_processes(exited);

  v1::Counters& counters = *status.mutable_counters() = bulletin_.counters();
  counters.set_ring_copies(queue_.figures().copies);
  counters.set_last_stop_ns(queue_.figures().last_stop_ns);
  counters.set_last_stop_bytes(queue_.figures().last_stop_bytes);
  counters.set_sideband_records(tracker_.records_seen());
  counters.set_lost_records(tracker_.records_lost());
  counters.set_losses(losses_.total());

  std::vector<std::string> warnings = state_->problems();
  warnings.insert(warnings.begin(),
                  {config_problem_, notice_problem_, privacy_.problem(), waits_.problem(),
                   runtimes_.problem(), history_->problem(), sorter_.problem()});
  warnings.push_back(bulletin_.last_failure());
  if (!death_watch_) {
    warnings.push_back(
        "crashes lack their sender, their message, other threads, deep stacks and faults that a "
        "handler passed on: " +
        death_watch_.error().describe());
  }
  for (const std::string& warning : warnings) {
    if (!warning.empty()) status.add_warnings(valid_utf8(warning));
  }
  return status;
}

std::shared_ptr<void> Recorder::anticipate_request() {
  return brake_.stop_in_case({Scope::kCgroup}, {Payer::Kind::kBus});
}

void Recorder::take(const SnapshotRequest& request, const Requester& who, Taking taking) {
  loop_.post(
      [this, holds = brake_.stop({}, request.cpus), request, who,
       taking = std::move(taking)]() mutable { queue(request, who, taking, std::move(holds)); });
}

void Recorder::queue(const SnapshotRequest& request, const Requester& who, const Taking& taking,
                     Holds holds) {
  const auto& done = taking.done;
  const std::vector<int>& present = rings_.cpus().present;
  for (const std::uint32_t cpu : request.cpus) {
    if (std::binary_search(present.begin(), present.end(), static_cast<int>(cpu))) continue;
    return done(fail(EINVAL, fmt::format("this machine has no CPU {}", cpu),
                     "choose from " + format_cpu_list(present)));
  }
  Order order = jobs_.new_order(TriggerKind::kManual, clock_.at(request.arrived));
  order.holds = std::move(holds);
  order.choice.match = request.match;
  order.data.set_for_root(who.is_root);
  order.data.set_for_outsider(!who.may_read);
  v1::Snapshot& header = order.header();
  header.set_correlation_id(valid_utf8(request.correlation_id));
  header.mutable_trigger()->set_reason(valid_utf8(request.reason));
  header.mutable_trigger()->set_requested_by(valid_utf8(who.name));
  v1::Selection& selection = *header.mutable_selection();
  for (const std::string& term : request.match.text()) selection.add_match(valid_utf8(term));
  selection.mutable_cpus()->Add(request.cpus.begin(), request.cpus.end());
  selection.set_last_ns(static_cast<std::uint64_t>(request.last.count()));
  const std::int64_t now = TimeUtil::TimestampToNanoseconds(header.time());
  if (request.since_ns != 0) {
    *selection.mutable_since() = TimeUtil::NanosecondsToTimestamp(request.since_ns);
    selection.set_last_ns(
        static_cast<std::uint64_t>(std::max<std::int64_t>(now - request.since_ns, 1)));
  }
  if (request.until_ns != 0)
    *selection.mutable_until() = TimeUtil::NanosecondsToTimestamp(request.until_ns);
  selection.set_after_ns(static_cast<std::uint64_t>(request.after.count()));
  taking.named(header.id());
  if (const auto queued = jobs_.request(std::move(order), done); !queued)
    done(fail(queued.error()));
}

Token Recorder::lend(v1::LendResponse& response) {
  response.set_released(pt_.is_open());
  return pt_.lend();
}

void Recorder::prepare_for_sleep(bool sleeping) {
  if (sleeping)
    losses_.begin({"all", {}, LossReason::kSuspend, "the machine was suspended"}, clock_.now());
  pt_.prepare_for_sleep(sleeping);
  if (!sleeping) {
    losses_.end("all", {}, LossReason::kSuspend, clock_.now());
    triggers_.rearm();
  }
  state_->persist();
}

void Recorder::add_trigger(TriggerConfig config,
                           std::function<void(Result<v1::TriggerStatus>)> done) {
  if (const auto fits = upkeep_.check_trigger(config); !fits) return done(fail(fits.error()));
  const std::string name = config.name;
  triggers_.add(std::move(config), [this, name, done = std::move(done)](const Result<>& added) {
    if (!added) return done(fail(added.error()));
    upkeep_.follow_rules();
    const v1::ListTriggersResponse list = triggers_.list();
    for (const v1::TriggerStatus& trigger : list.triggers()) {
      if (trigger.name() == name) return done(trigger);
    }
    done(fail(ENOENT, "the trigger was removed while it was being added"));
  });
}

Result<> Recorder::remove_trigger(const std::string& name) {
  ITRACE_CHECK(triggers_.remove(name));
  upkeep_.follow_rules();
  return {};
}

}  // namespace itrace
