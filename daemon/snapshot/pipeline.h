// Takes snapshots from the request to the disk: copy, gather, write. Loop thread only.
#pragma once

#include <list>

#include "daemon/process/tracker.h"
#include "daemon/snapshot/input.h"

namespace itrace {

class Store;

class Pipeline {
 public:
  static constexpr std::size_t kMaxRequested = 256;  // Jobs that a client waits for.
  static constexpr std::size_t kMaxTriggered = 64;
  // So that a crash loop which outruns the disk leaves room and memory for everybody else.
  static constexpr std::ptrdiff_t kMaxTriggeredPerService = 6;

  using Done = std::function<void(Result<v1::Snapshot>)>;

  struct Hooks {
    // Some job could be copied now. The owner deals with frozen groups, and then calls copy().
    Task ready;
    // The triggered jobs or their copies have changed, and are to be handed to the keeper.
    Task changed;
    std::function<void(const v1::Snapshot& header, const Result<v1::Snapshot>&, Duration took)>
        finished;
  };

  struct Figures {
    std::uint64_t copies = 0;
    std::uint64_t last_stop_ns = 0;
    std::uint64_t last_stop_bytes = 0;
  };

  Pipeline(Loop& loop, PerfClock& clock, RingSet& rings, LossLog& losses, Tracker& tracker,
           Store& store, CodeCache& code, const Abilities& abilities, Hooks hooks);

  // A job with nothing but its id, and the time of its trigger.
  state::Job new_job(const std::string& kind, std::uint64_t time_ns);
  // A job that a client waits for. It dies with the daemon, as the client's call does.
  Result<> request(state::Job job, Done done);
  // A job that a later daemon finishes if this one cannot. `until_copied` is held for that long.
  void trigger(state::Job job, std::shared_ptr<void> until_copied = {});
  bool has_room_for_trigger(const std::string& service) const;
  // Saves these groups at once, whatever the memory limit: they are about to be closed.
  void rescue(const std::vector<Group*>& groups);
  // Fills in a signal that became known only after its crash was reported.
  void amend_signal(std::int32_t pid, int signal);

  // Makes one copy for all the jobs that wait for one, if the memory limit allows or with `force`.
  void copy(bool force = false);
  // Whether a frozen history on this CPU has yet to be copied.
  bool awaits_copy(int cpu) const;
  // Whether a trigger waits for memory to copy the rings into.
  bool trigger_waits() const;
  // The threads that the jobs will need from the process table.
  void add_mentions(Mentions& mentions) const;
  // Passes on the jobs whose code has been saved.
  void advance();
  // Stops waiting, for --after and for code: the daemon is about to exit.
  void hurry();
  bool idle() const { return jobs_.empty(); }

  void save(state::Recorder& saved) const;
  void restore(const state::Recorder& saved, std::vector<std::shared_ptr<Capture>> captures);
  // Every copy in memory, once.
  std::vector<const Capture*> captures() const;
  std::uint64_t copy_bytes() const;
  const Figures& figures() const { return figures_; }

 private:
  enum class Stage { kQueued, kRunningOn, kQueuedForRest, kGathering, kWriting };
  struct Job;
  using JobPtr = std::shared_ptr<Job>;

  JobPtr add(state::Job data, Done done);
  std::size_t count(bool triggered) const;
  std::vector<JobPtr> in_stage(std::initializer_list<Stage> stages) const;
  std::vector<JobPtr> admit(std::vector<JobPtr> waiting);
  void copy_for(const std::vector<JobPtr>& jobs, const std::vector<Group*>& groups);
  void stop_running_on(Job& job);
  void gather(const JobPtr& job);
  void gather_code(const JobPtr& job);
  void write(const JobPtr& job);
  void finish(const JobPtr& job, Result<v1::Snapshot> outcome);

  Loop& loop_;
  PerfClock& clock_;
  RingSet& rings_;
  LossLog& losses_;
  Tracker& tracker_;
  Store& store_;
  CodeCache& code_;
  const Abilities& abilities_;
  Hooks hooks_;
  std::list<JobPtr> jobs_;
  Timer share_timer_;
  Figures figures_;
  Worker writer_{"itraced-write", kMaxRequested + 2 * kMaxTriggered};
};

}  // namespace itrace
