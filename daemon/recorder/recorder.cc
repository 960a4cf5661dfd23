#include "daemon/recorder/recorder.h"

#include <malloc.h>

#include <algorithm>

#include "lib/base/log.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 2s;

// Exists while a daemon records, so that the next can tell a crash of both processes from a stop.
std::string marker_path(const Recorder::Options& options) {
  return options.runtime_dir + "/recording";
}

}  // namespace

Result<std::unique_ptr<Recorder>> Recorder::start(Loop& loop, Store& store, CodeCache& code,
                                                  const Config& config, const Options& options) {
  ITRACE_TRY(clock, PerfClock::open());
  auto recorder = std::make_unique<Recorder>(loop, store, code, std::move(clock), options);
  if (const auto begun = recorder->begin(config); !begun) {
    if (!recorder->adopted_) recorder->shut_down();
    return fail(begun.error());
  }
  return recorder;
}

Recorder::Recorder(Loop& loop, Store& store, CodeCache& code, PerfClock clock,
                   const Options& options)
    : loop_(loop),
      store_(store),
      code_(code),
      options_(options),
      clock_(std::move(clock)),
      abilities_(Abilities::discover(clock_.follows_tsc())),
      losses_([this](const v1::Loss& loss) { on_loss(loss); }),
      rings_(clock_, losses_,
             {.before_close = [this](const std::vector<Group*>& resized) { before_close(resized); },
              .changed = [this] { groups_changed(); },
              .sideband_missed = [this](std::uint64_t since_ns) { tracker_->rescan(since_ns); },
              .pt_is_held = [this] { return pt_held_since_ != 0 || poller_.has_stopped(); }}),
      keeper_(loop, options.runtime_dir, options.supervised, [this] { return keepsakes(); }),
      tick_timer_(loop),
      hotplug_timer_(loop),
      pause_timer_(loop),
      service_timer_(loop),
      flood_timer_(loop),
      finish_timer_(loop),
      poller_(loop, {.sideband = [this] { tracker_->wake(); },
                     .notices = [this] { on_notices(); },
                     .glance = [this](std::int32_t pid) { glance(pid); }}) {}

Recorder::~Recorder() { *alive_ = false; }

// Takes over the groups, and returns the rest of what the last daemon left.
state::Recorder Recorder::inherit(std::vector<std::shared_ptr<Capture>>& captures) {
  state::Recorder saved;
  Inheritance held = keeper_.inherit();
  if (auto item = held.extract(kStateFileKey)) {
    auto file = StateFile::adopt(std::move(item.mapped()));
    const auto read = file.and_then([&](const StateFile& opened) {
      return opened.recorder().read(
          [&](std::string_view entry) { saved.ParseFromString(std::string{entry}); });
    });
    if (read) {
      state_file_ = std::move(*file);
    } else {
      log::warn("cannot adopt the rings: {}", read.error().describe());
      keeper_.sync();  // Nothing is wanted yet, so this drops it all.
    }
  }
  for (const state::Group& saved_group : saved.groups()) {
    auto group = Group::adopt(saved_group, held);
    if (group) {
      rings_.adopt(std::move(*group));
      adopted_ = true;
    } else {
      log::warn("cannot adopt a ring of CPU {}: {}", saved_group.cpu(), group.error().describe());
      losses_.add(
          make_loss({"all", saved_group.cpu(), "fresh_start", "a ring did not survive the restart"},
                    0, clock_.now()));
    }
  }
  // Without its links the last daemon's watch has stopped at some time that nobody knows.
  if (held.lower_bound(kFirstLinkKey) == held.lower_bound(kFirstCaptureKey))
    saved.clear_dump_watched_since_ns();
  for (auto item = held.lower_bound(kFirstCaptureKey); item != held.end(); ++item) {
    next_capture_key_ = item->first + 1;
    auto capture = Capture::adopt(std::move(item->second));
    if (!capture || (*capture)->index().job_ids().empty()) continue;
    capture_keys_[(*capture)->index().job_ids(0)] = item->first;
    captures.push_back(std::move(*capture));
  }
  return saved;
}

void Recorder::build_parts() {
  tracker_.emplace(
      loop_, clock_, rings_, losses_, code_, state_file_->journal(),
      Tracker::Hooks{.add_mentions = [this](Mentions& mentions) { add_mentions(mentions); },
                     .learned = [this] { pipeline_->advance(); },
                     .forgetting = [this] { census_.count(tracker_->table().processes()); }});
  pipeline_.emplace(
      loop_, clock_, rings_, losses_, *tracker_, store_, code_, abilities_,
      Pipeline::Hooks{
          .ready = [this] { service_soon(); },
          .changed = [this] { persist(); },
          .finished = [this](const v1::Snapshot& header, const Result<v1::Snapshot>& outcome,
                             Duration took) { on_finished(header, outcome, took); }});
  dispatcher_.emplace(loop_, clock_, *tracker_, *pipeline_, abilities_,
                      dump_watch_ ? dump_watch_->probe_program() : -1,
                      Dispatcher::Hooks{.probes_changed = [this] { groups_changed(); },
                                        .suppressed =
                                            [this](const std::string& message) {
                                              publish("trigger_suppressed", message);
                                            }});
}

Result<> Recorder::begin(const Config& config) {
  std::vector<std::shared_ptr<Capture>> captures;
  const state::Recorder saved = inherit(captures);
  if (!state_file_) {
    ITRACE_TRY(file, StateFile::create());
    state_file_ = std::move(file);
  }
  build_parts();
  take_config(config);
  ITRACE_TRY(layout, layout_for(config, handled_signals_));

  const std::uint64_t now = clock_.now();
  for (v1::Loss loss : saved.losses()) {
    // A loan or a sleep does not outlive the daemon that knew of it.
    if (loss.end_ns() == 0 && (loss.reason() == "lent" || loss.reason() == "suspend"))
      loss.set_end_ns(now);
    losses_.restore(std::move(loss));
  }
  recording_since_ = adopted_ ? saved.recording_since() : wall_clock_ns();
  dispatcher_->restore(saved);
  pipeline_->restore(saved, std::move(captures));
  const bool replayed = tracker_->replay();
  if (replayed) tracker_->set_dumps_watched_since(saved.dump_watched_since_ns());
  connect_dump_watch();  // Before the keeper lets go of the last daemon's.
  if (adopted_) tracker_->drain();
  // Frozen crashes come first, before anything is restarted or replaced. Only then is a stop that
  // a half-done snapshot left behind undone.
  rings_.keep_paused(saved.paused());
  started_ = true;
  persist();  // Frees what the keeper holds and the state does not list, and counts the adoption.
  service(true);
  rings_.set_paused(saved.paused());
  if (saved.paused()) pause_until(saved.paused_until());

  rings_.apply(std::move(layout), Cpus::read());
  ITRACE_CHECK(check_sources());
  if (adopted_) {
    log::info("adopted the rings of the last daemon, with their history");
    if (!replayed) tracker_->rescan(0);
  } else if (::access(marker_path(options_).c_str(), F_OK) == 0) {
    losses_.add(make_loss({"all",
                           {},
                           "fresh_start",
                           "the daemon and the keeper had both died, so recording started afresh"},
                          0, clock_.now()));
  }
  (void)open_file(marker_path(options_), O_WRONLY | O_CREAT, 0600);
  tracker_->await_scan();
  tracker_->retry_saving();
  code_.start_collecting();
  code_.save_vdso([](const CodeHandle&) {});  // So that the first snapshot need not wait for them.
  code_.save_kernel_symbols([](const CodeHandle&) {});
  ITRACE_CHECK(listen_for_incidents());
  if (auto uevents = open_uevents()) {
    uevents_ = std::move(*uevents);
    uevent_watch_.emplace(loop_, uevents_.get());
    uevent_watch_->on_readable([this] {
      if (drain_cpu_uevents(uevents_.get())) hotplug_timer_.start(0s, [this] { inspect(true); });
    });
  }
  groups_changed();
  tick_timer_.start(kTick, [this] { tick(); });
  ::malloc_trim(0);  // Loading a BPF program reads all the kernel's types.

  if (!dump_problem_.empty()) log::warn("{}", dump_problem_);
  for (const GroupKind kind : kSources) {
    const auto [state, detail] = source_state(kind);
    log::info("{}: {}{}{}", name_of(kind), state, detail.empty() ? "" : ": ", detail);
  }
  return {};
}

// Passes the configuration on to every part but the rings.
void Recorder::take_config(const Config& config) {
  config_ = config;
  tracker_->set_privacy(config.privacy);
  census_.configure(config.privacy);
  dispatcher_->configure(config.triggers);
  handled_signals_ = dispatcher_->wants_handled_signals();
}

void Recorder::connect_dump_watch() {
  const std::vector<Group*> groups = rings_.groups(GroupKind::kDumps);
  const Result<> connected = [&]() -> Result<> {
    if (!dump_watch_) return fail(dump_watch_.error());
    for (const Group* group : groups)
      ITRACE_CHECK(dump_watch_->connect(group->cpu(), group->main().fd()));
    dump_watch_->forget();
    if (const Error* failure = rings_.failure(GroupKind::kDumps)) return fail(*failure);
    return {};
  }();
  dump_problem_ =
      connected
          ? ""
          : "a process that forbids core dumps is noticed only when /proc shows it in time: " +
                connected.error().describe();
  if (!connected || groups.empty()) {
    tracker_->set_dumps_watched_since(0);
  } else if (tracker_->dumps_watched_since() == 0) {
    tracker_->set_dumps_watched_since(clock_.now());
  }
}

Result<Layout> Recorder::layout_for(const Config& config, bool handled_signals) const {
  return make_layout(config, handled_signals, abilities_, Cpus::read(), physical_memory());
}

Result<> Recorder::check_sources() const {
  if (const Error* failure = rings_.failure(GroupKind::kSideband))
    return fail_in("recording", *failure);
  for (const GroupKind kind : kSources) {
    const Error* failure = rings_.failure(kind);
    if (failure != nullptr && source_config(config_, kind).enabled == Enabled::kRequired) {
      return fail_in(fmt::format("[{}] enabled is true, but it cannot record", name_of(kind)),
                     *failure);
    }
  }
  return {};
}

Result<> Recorder::check_machine(const Config& config) {
  ITRACE_TRY(clock, PerfClock::open());
  const bool handled =
      std::any_of(config.triggers.begin(), config.triggers.end(),
                  [](const auto& entry) { return entry.second.wants_handled_signals(); });
  ITRACE_CHECK(make_layout(config, handled, Abilities::discover(clock.follows_tsc()), Cpus::read(),
                           physical_memory()));
  return {};
}

Result<Layout> Recorder::plan(const Config& config) const {
  ITRACE_TRY(layout, layout_for(config, dispatcher_->wants_handled_signals(config.triggers)));
  if (config.pt.source.enabled != Enabled::kRequired || !rings_.pt_withheld().empty())
    return layout;
  for (const int cpu : layout.parts[GroupKind::kPt].cpus) {
    if (!rings_.cpus().is_online(cpu) || rings_.find(GroupKind::kPt, cpu) != nullptr) continue;
    const auto opened = PerfEvent::open({.attr = abilities_.pt->attr(false), .filter = {}}, cpu);
    if (!opened) return fail_in("[pt] enabled is true, but it cannot record", opened.error());
  }
  return layout;
}

void Recorder::configure(const Config& config, Layout layout) {
  take_config(config);
  rings_.apply(std::move(layout), Cpus::read());
  tracker_->retry_saving();
  persist();
}

// The kernel cannot change a live event's filter, so PT is opened anew when handled signals start
// or cease to matter.
void Recorder::follow_triggers() {
  if (handled_signals_ == dispatcher_->wants_handled_signals()) return;
  auto layout = layout_for(config_, !handled_signals_);
  if (!layout) return log::warn("{}", layout.error().describe());
  handled_signals_ = !handled_signals_;
  rings_.apply(std::move(*layout), Cpus::read());
}

void Recorder::tick() {
  tick_timer_.start(kTick, [this] { tick(); });
  tracker_->tidy();
  dispatcher_->follow_binaries();
  inspect(false);
}

void Recorder::inspect(bool thorough) {
  Cpus cpus = Cpus::read();
  const std::uint64_t losses = losses_.total();
  const std::string before = summary();
  const bool changed = cpus != rings_.cpus();
  // The PT driver may be a module that has been loaded since.
  const bool pt_appeared = !abilities_.pt && abilities_.pt.error().code == ENOENT &&
                           clock_.follows_tsc() && (abilities_.pt = PtPmu::discover());
  Result<Layout> layout =
      changed || pt_appeared ? layout_for(config_, handled_signals_) : fail(0, {});
  if (layout) {
    rings_.apply(std::move(*layout), std::move(cpus));
  } else {
    rings_.inspect(std::move(cpus), thorough);
  }
  if (changed || thorough) dispatcher_->reattach();
  const std::vector<Group*> groups = rings_.groups();
  if (std::any_of(groups.begin(), groups.end(), [](const Group* group) { return group->fired(); }))
    service_soon();
  if (losses != losses_.total()) persist();
  if (const std::string after = summary(); after != before) publish("state_changed", after);
}

void Recorder::before_close(const std::vector<Group*>& resized) {
  tracker_->drain();
  service(true);
  pipeline_->rescue(resized);
}

void Recorder::groups_changed() {
  Poller::Watched watched;
  watched.notices = dispatcher_->probe_rings();
  for (const Group* group : rings_.groups()) {
    if (group->kind() == GroupKind::kPt) watched.traces.push_back(&group->main());
    if (is_source(group->kind())) continue;
    (is_notices(group->kind()) ? watched.notices : watched.sideband).push_back(&group->main());
    if (const PerfEvent* doorbell = group->find(EventRole::kDoorbell))
      watched.sideband.push_back(doorbell);
  }
  poller_.watch(std::move(watched));
  if (started_) connect_dump_watch();
  history_stale_at_ = 0;
  persist();
}

// The state is written before the keeper is told, so it describes at least what the keeper holds.
void Recorder::persist() {
  if (!started_) return;
  state::Recorder saved;
  for (const Group* group : rings_.groups()) group->save(*saved.add_groups());
  for (v1::Loss& loss : losses_.all()) *saved.add_losses() = std::move(loss);
  pipeline_->save(saved);
  dispatcher_->save(saved);
  saved.set_paused(rings_.paused());
  saved.set_paused_until(paused_until_);
  saved.set_recording_since(recording_since_);
  saved.set_dump_watched_since_ns(tracker_->dumps_watched_since());
  const auto written = state_file_->recorder().rewrite(
      [&](const Ledger::Add& add) { add(saved.SerializeAsString()); });
  if (!written && state_problem_.empty())
    log::warn("history will not survive a restart: {}", written.error().describe());
  state_problem_ =
      written ? "" : "history would not survive a restart: " + written.error().describe();
  keeper_.sync();
}

std::vector<Keepsake> Recorder::keepsakes() {
  if (!started_) return {};
  std::vector<Keepsake> items{{.key = kStateFileKey, .fd = state_file_->fd()}};
  for (const Group* group : rings_.groups()) {
    for (const PerfEvent& event : group->events()) {
      items.push_back({event.id(), event.fd(), event.mapped_data_bytes(), event.aux_offset(),
                       event.aux().size()});
    }
  }
  if (dump_watch_) {
    for (const auto& [id, link] : dump_watch_->links())
      items.push_back({.key = kFirstLinkKey + id, .fd = link.get()});
  }
  std::map<std::string, std::uint64_t> keys;
  for (const Capture* capture : pipeline_->captures()) {
    if (capture->fd() < 0) continue;
    const std::string& name = capture->index().job_ids(0);
    const auto known = capture_keys_.find(name);
    keys[name] = known != capture_keys_.end() ? known->second : next_capture_key_++;
    items.push_back({.key = keys[name], .fd = capture->fd()});
  }
  capture_keys_ = std::move(keys);
  return items;
}

void Recorder::finish_work(Task done) {
  service();
  if (pipeline_->idle()) return done();
  when_idle_ = done;
  finish_timer_.start(2s, [this, done] {
    pipeline_->hurry();
    finish_timer_.start(15s, done);
  });
}

void Recorder::shut_down() {
  ::unlink(marker_path(options_).c_str());
  keeper_.dismiss();
}

}  // namespace itrace
