// The snapshots that have been asked for and are not yet durable. Loop thread only.
#pragma once

#include <list>
#include "daemon/capture/ring_copy.h"
#include "daemon/rings/clock.h"
#include "daemon/state/state.h"
#include "lib/base/match.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

// Whose history a snapshot is to hold. The header spells the same, for readers.
struct Choice {
  Matcher match;
  Scope scope = Scope::kMachine;
};

struct Order {
  v1::Snapshot& header() { return *data.mutable_header(); }
  void set_scope(Scope scope);

  state::Job data;
  Choice choice;
  // These two last until the rings are copied. Without the second, every ring is.
  Holds holds;
  FindSubjects find_subjects;
};

struct Job {
  enum class Stage { kQueued, kRunningOn, kQueuedForRest, kCopied };
  using Done = std::function<void(Result<v1::Snapshot>)>;

  explicit Job(Loop& loop) : timer(loop) {}

  bool triggered() const { return !done; }
  const v1::Snapshot& header() const { return order.data.header(); }
  Duration age() const { return std::chrono::steady_clock::now() - began; }

  Order order;
  Done done;
  Stage stage = Stage::kQueued;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();
  Timer timer;
  std::shared_ptr<void> until_copied;
  // The memory that its copy will take, once an attempt has found too little.
  std::optional<std::uint64_t> needs;
  // The same copy, unless the other sources ran on after the trace was copied. While the job is
  // queued, the first may be an unfinished one.
  std::shared_ptr<const Capture> trace;
  std::shared_ptr<const Capture> rest;
};
using JobPtr = std::shared_ptr<Job>;

class Jobs {
 public:
  static constexpr std::size_t kMaxRequested = 256;  // Jobs that a client waits for.
  static constexpr std::size_t kMaxTriggered = 128;
  // So that a crash loop which outruns the disk leaves room and memory for everybody else.
  static constexpr std::ptrdiff_t kMaxTriggeredPerService = 6;

  Jobs(Loop& loop, RingClock& clock, State& state);
  // Takes over the last daemon's jobs with their copies, but for those that it did publish.
  void restore(State::Inherited& left,
               const std::function<bool(const std::string& id)>& is_published);

  // One with nothing but its id, and the time of its trigger.
  Order new_order(TriggerKind kind, std::uint64_t time_ns);
  // A job that a client waits for. It dies with the daemon, as the client's call does.
  Result<> request(Order order, Job::Done done);
  // A job that a later daemon finishes if this one cannot. `until_copied` is held for that long.
  JobPtr trigger(Order order, std::shared_ptr<void> until_copied = {});
  // The first crash of a new bug may take twice the service's share.
  bool has_room_for_trigger(const std::string& service, bool is_new_bug = false) const;
  // The crashed threads whose signal some job awaits, by process.
  std::map<std::int32_t, std::int32_t> awaited_signals() const;
  // Gives a process's signal to the jobs that await it.
  void amend_signal(std::int32_t pid, int signal);

  // It has its trace, and waits out its `after`.
  void run_on(const JobPtr& job);
  // It has all its copies.
  void mark_copied(const JobPtr& job);
  void finish(const JobPtr& job, Result<v1::Snapshot> outcome);

  std::vector<JobPtr> in_stage(std::initializer_list<Job::Stage> stages) const;
  // Whether a frozen history on this CPU has yet to be copied.
  bool awaits_copy(int cpu) const;

  // The threads that the jobs will need from the process table.
  void add_mentions(Mentions& mentions) const;
  std::uint64_t copy_bytes() const;
  bool idle() const { return jobs_.empty(); }

  // Some job could be copied now.
  Signal<> ready;
  // Heard in a later turn of the loop, so that frozen groups are re-armed first.
  Signal<const JobPtr&> copied;
  // A crash has learnt its signal.
  Signal<> amended;
  // With its header, its outcome, and how long it took.
  Signal<const v1::Snapshot&, const Result<v1::Snapshot>&, Duration> finished;

 private:
  JobPtr add(Order order, Job::Done done);
  std::size_t count(bool triggered) const;
  // Every copy in memory, once.
  std::vector<const Capture*> captures() const;
  void add_keepsakes(std::vector<Keepsake>& items);

  Loop& loop_;
  RingClock& clock_;
  State& state_;
  std::list<JobPtr> jobs_;
  std::map<std::string, std::uint64_t> capture_keys_;  // By a copy's first job and its time.
  std::uint64_t next_capture_key_ = kFirstCaptureKey;
};

}  // namespace itrace
