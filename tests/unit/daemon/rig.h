// The recorder's parts, put together as it does, on a made-up machine. Nothing happens by itself:
// a test writes to the rings, and then runs a part or the loop.
#pragma once

#include <atomic>
#include <csignal>

#include "daemon/sources/pt/control.h"
#include "daemon/tables/tables.h"
#include "daemon/triggers/triggers.h"
#include "tests/unit/daemon/fake_kernel.h"
#include "tests/unit/daemon/fake_pmu.h"
#include "tests/unit/daemon/records.h"
#include "tests/unit/store/scratch.h"

namespace itrace {

class FakeClock final : public RingClock {
 public:
  std::uint64_t now() override { return read_tsc() + skipped_ns; }
  std::int64_t to_wall(std::uint64_t /*perf_ns*/) override { return wall_clock_ns(); }

  std::atomic<std::uint64_t> skipped_ns = 0;
};

// It knows the users and fatal signals of some pids, and nothing else.
class FakeProc final : public Proc {
 public:
  bool read_owner(std::int32_t pid, state::Identity& identity) const override {
    if (users.contains(pid)) identity.set_uid(users.at(pid));
    return users.contains(pid);
  }
  bool read_status(std::int32_t pid, state::Identity& identity) const override {
    return read_owner(pid, identity);
  }
  std::int32_t find_thread(std::int32_t /*pid*/, std::int32_t /*namespace_tid*/) const override {
    return 0;
  }
  void read_cgroup(std::int32_t /*pid*/, state::Identity& /*identity*/) const override {}
  bool read_members(const std::string& /*cgroup*/, PidSet& /*pids*/) const override { return true; }
  int read_fatal_signal(std::int32_t tid) const override {
    return dying.contains(tid) ? dying.at(tid) : 0;
  }
  void read_command_line(std::int32_t /*pid*/, state::Identity& /*identity*/) const override {}
  void scan_processes(const state::Scan& /*scan*/,
                      const std::function<void(state::Scan)>& /*deliver*/) const override {}
  void scan_cgroups(
      const std::string& /*root*/,
      const std::function<void(std::uint64_t, const std::string&)>& /*deliver*/) const override {}

  std::map<std::int32_t, std::uint32_t> users;
  std::map<std::int32_t, int> dying;  // The signals, by thread.
};

struct Rig {
  explicit Rig(int cpu_count = 2) : cpus(many_cpus(cpu_count)) {
    poller.stop();  // A memory file is always readable.
    state->saving.listen([this](state::Recorder& latest) { saved = latest; });
    state->begin();
    configure("");
  }

  void configure(const std::string& text) {
    const Config config =
        must(load_config(scratch.write("itraced.toml", text), default_source_configs()));
    privacy.config = config.privacy;
    triggers.configure(config.triggers);
    rings.apply(must(make_layout(ring_kinds(), {config, false, abilities, cpus}, 2048 * kGiB)),
                cpus);
  }

  Group& group(GroupKind kind, int cpu) const { return *rings.find(kind, cpu); }
  void sideband(int cpu, const Records& records) const {
    FakeKernel::write(group(GroupKind::kSideband, cpu).main(), records.change.records());
  }
  void start(std::int32_t pid, const std::string& name) {
    sideband(0, Records{}.fork(clock.now(), 1, pid).exec(clock.now(), pid, name));
  }

  // Process 0 is the idle task.
  void switch_to(int cpu, std::int32_t pid) {
    const std::int32_t last = std::exchange(running[cpu], pid);
    Records records;
    records.switch_to(clock.now(), static_cast<std::uint32_t>(cpu), {last, last}, {pid, pid});
    for (const GroupKind kind : {GroupKind::kPt, GroupKind::kScheduler}) {
      if (const Group* found = rings.find(kind, cpu))
        kernel.overwrite(found->records(), records.change.records());
    }
  }
  bool traces(int cpu) const { return kernel.runs(group(GroupKind::kPt, cpu).main()); }

  // As the API asks for one.
  void request() {
    Order order = jobs.new_order(TriggerKind::kManual, clock.now());
    order.holds = brake.stop({});
    must(jobs.request(std::move(order), [](const auto&) {}));
  }

  // What the kernel does at a fatal signal, and then the polling thread.
  void crash(int cpu, std::int32_t pid) {
    for (const GroupKind kind : {GroupKind::kPt, GroupKind::kSampling})
      kernel.hit(*group(kind, cpu).find(EventRole::kLeader));
    const PerfEvent& notices = group(GroupKind::kNotices, cpu).main();
    struct {
      SampleHead head;
      std::uint32_t raw_size = 4;
      std::int32_t signal = SIGSEGV;
      std::uint64_t registers_abi = 0;
      std::uint64_t stack_size = 0;
    } sample{{{PERF_RECORD_SAMPLE, 0, sizeof sample},
              notices.id(),
              0,
              pid,
              pid,
              clock.now(),
              static_cast<std::uint32_t>(cpu),
              0}};
    FakeKernel::write(notices, text_of(object_bytes(sample)));
    poller.noticed(group(GroupKind::kNotices, cpu).events(), object_bytes(sample));
  }

  // False if it is still not so after ten seconds.
  bool run_until(const std::function<bool()>& done) {
    Timer timer{loop};
    for (int turn = 0; turn < 10000 && !done(); ++turn) {
      timer.start(std::chrono::milliseconds{1}, [this] { loop.stop(); });
      loop.run();
    }
    return done();
  }

  bool copied() {
    return run_until(
        [this] { return all_jobs().size() == jobs.in_stage({Job::Stage::kCopied}).size(); });
  }

  std::vector<JobPtr> all_jobs() const {
    using enum Job::Stage;
    return jobs.in_stage({kQueued, kRunningOn, kQueuedForRest, kCopied});
  }

  const Scratch scratch;
  Loop loop;
  FakeKernel kernel;
  FakeClock clock;
  FakeProc proc;
  const Cpus cpus;
  const Abilities abilities{
      pmu_with({}), {Tracepoint{1, {{"sig", 0}}}, Tracepoint{2, {}}, {}}, false};
  std::map<int, std::int32_t> running;  // By CPU.
  state::Recorder saved;                // What a later daemon would find.

  const std::unique_ptr<State> state = [this] {
    auto opened = std::make_unique<State>(loop, scratch / "run", true);
    must(opened->open());
    return opened;
  }();
  LossLog losses{*state};
  RingSet rings{clock, losses, *state, kernel};
  Brake brake{rings};
  Poller poller{loop, rings};
  Journal journal{state->journal(), nullptr};
  Tracker tracker{loop, clock, rings, losses, journal};
  PrivacyRules privacy;
  Inspector inspector{loop, clock, proc, tracker};
  Jobs jobs{loop, clock, *state};
  CopyQueue queue{
      loop, *state, jobs, {clock, rings, abilities, {sources().rbegin(), sources().rend()}}};
  Sequence sequence{loop, clock, rings, losses, *state, poller, jobs, queue};
  PtControl pt{rings, *state};
  Rules rules;
  BugLedger bugs;
  Dispatcher dispatcher{*state, proc, tracker, inspector, privacy, rules, brake, jobs, rings, bugs};
  Intake intake{{clock, rings, losses, *state, poller, sequence, proc, tracker, inspector, rules,
                 brake, dispatcher}};
  Signal<const SocketMessage&> messages;
  const Result<WaitWatch> wait_watch = fail(ENOTSUP, "there is no BPF");
  Triggers triggers{rules,
                    {loop, clock, proc, abilities, rings, poller, sequence, jobs, tracker, rules,
                     intake, messages, -1, wait_watch},
                    make_detector};
};

}  // namespace itrace
