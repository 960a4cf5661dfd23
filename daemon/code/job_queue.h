// Requests that wait for the copier's thread. Every method is safe on any thread.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "daemon/code/code_cache.h"
#include "daemon/code/wire.h"

namespace itrace::code {

using Clock = std::chrono::steady_clock;

// The queue itself makes a fresh job routine.
enum class Urgency { kNeeded, kFresh, kRoutine, kBacklog };

struct Job {
  Kind kind = Kind::kElf;
  MappedFile file;
  CodeCache::Done done;
  Urgency urgency = Urgency::kFresh;
  Clock::time_point asked = Clock::now();  // Always after the mapping was made.
  int attempts = 0;
  bool secures = false;  // Its answer is a secured handle.
  CodeHandle known{};    // NOLINT(readability-redundant-member-init): optional.
};

// A handle that only says why there is no copy. One reason gives one handle while that lives.
CodeHandle problem_handle(const std::string& problem);

class JobQueue {
 public:
  static constexpr std::size_t kMaxJobs = 32768;  // Of each urgency.
  static constexpr std::size_t kMaxHurried = 4096;
  static constexpr std::size_t kMaxFamiliar = 4096;
  static constexpr std::chrono::milliseconds kRoutineInterval{250};

  // What the copier is to do next.
  struct Turn {
    std::vector<Job> jobs;
    std::vector<std::function<void()>> tasks;
    std::set<std::uint64_t> hurried;
    bool stop = false;
  };

  // Jobs that do not fit are answered at once, with a problem.
  void push(std::vector<Job> jobs);
  void hurry(std::uint64_t inode);
  // A storm of processes maps the same few installed files again and again. Jobs for a familiar
  // file are served together, at most once in kRoutineInterval, and wake nobody in between.
  void set_familiar(const MappedFile& file, bool familiar);
  // Runs `task` on the copier's thread.
  void post(std::function<void()> task);
  void stop();

  // Waits until there is something to do, or until `deadline`. Gives up to `most` jobs, of which up
  // to `most_backlog` from the backlog and only when no other waits.
  Turn take(std::size_t most, std::size_t most_backlog, std::optional<Clock::time_point> deadline);

 private:
  std::deque<Job>& lane(Urgency urgency) { return lanes_.at(static_cast<std::size_t>(urgency)); }
  void promote(const std::set<std::uint64_t>& inodes);
  void release_routine();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::array<std::deque<Job>, 4> lanes_;
  std::set<std::array<std::uint64_t, 4>> familiar_;
  Clock::time_point routine_due_;
  Turn next_;  // All but its jobs.
};

}  // namespace itrace::code
