#include "daemon/code/job_queue.h"

#include <algorithm>
#include <map>

namespace itrace::code {
namespace {

std::array<std::uint64_t, 4> identity_of(const MappedFile& file) {
  return {file.major, file.minor, file.inode, file.generation};
}

}  // namespace

CodeHandle problem_handle(const std::string& problem) {
  constexpr std::size_t kMaxProblems = 256;
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<const SavedCode>> handles;
  const std::scoped_lock lock{mutex};
  if (handles.size() >= kMaxProblems) handles.clear();
  CodeHandle handle = handles[problem].lock();
  if (!handle) {
    auto code = std::make_shared<SavedCode>();
    code->problem = problem;
    handles[problem] = handle = code;
  }
  return handle;
}

void JobQueue::push(std::vector<Job> jobs) {
  std::vector<Job> refused;
  bool wake = false;
  {
    const std::scoped_lock lock{mutex_};
    for (Job& job : jobs) {
      if (job.urgency == Urgency::kFresh && familiar_.contains(identity_of(job.file))) {
        job.urgency = Urgency::kRoutine;
      }
      wake = wake || job.urgency != Urgency::kRoutine || lane(Urgency::kRoutine).empty();
      if (lane(job.urgency).size() < kMaxJobs) {
        lane(job.urgency).push_back(std::move(job));
      } else {
        refused.push_back(std::move(job));
      }
    }
  }
  if (wake) changed_.notify_one();
  for (const Job& job : refused)
    job.done(problem_handle("too many files were waiting to be saved"));
}

void JobQueue::hurry(std::uint64_t inode) {
  const std::scoped_lock lock{mutex_};
  if (next_.hurried.size() < kMaxHurried) next_.hurried.insert(inode);
  changed_.notify_one();
}

void JobQueue::set_familiar(const MappedFile& file, bool familiar) {
  const std::scoped_lock lock{mutex_};
  if (!familiar) {
    familiar_.erase(identity_of(file));
    return;
  }
  if (familiar_.size() >= kMaxFamiliar) familiar_.clear();
  familiar_.insert(identity_of(file));
}

void JobQueue::post(std::function<void()> task) {
  const std::scoped_lock lock{mutex_};
  next_.tasks.push_back(std::move(task));
  changed_.notify_one();
}

void JobQueue::stop() {
  const std::scoped_lock lock{mutex_};
  next_.stop = true;
  changed_.notify_one();
}

void JobQueue::promote(const std::set<std::uint64_t>& inodes) {
  for (const Urgency urgency : {Urgency::kFresh, Urgency::kRoutine, Urgency::kBacklog}) {
    std::deque<Job>& jobs = lane(urgency);
    const auto needed = std::stable_partition(
        jobs.begin(), jobs.end(), [&](const Job& job) { return !inodes.contains(job.file.inode); });
    for (auto job = needed; job != jobs.end(); ++job) {
      job->urgency = Urgency::kNeeded;
      lane(Urgency::kNeeded).push_back(std::move(*job));
    }
    jobs.erase(needed, jobs.end());
  }
}

void JobQueue::release_routine() {
  std::deque<Job>& routine = lane(Urgency::kRoutine);
  if (routine.empty() || (Clock::now() < routine_due_ && !next_.stop)) return;
  routine_due_ = Clock::now() + kRoutineInterval;
  std::deque<Job>& fresh = lane(Urgency::kFresh);
  for (; !routine.empty() && fresh.size() < kMaxJobs; routine.pop_front()) {
    fresh.push_back(std::move(routine.front()));
  }
}

JobQueue::Turn JobQueue::take(std::size_t most, std::size_t most_backlog,
                              std::optional<Clock::time_point> deadline) {
  std::unique_lock lock{mutex_};
  const auto ready = [&] {
    const bool jobs = !lane(Urgency::kNeeded).empty() || !lane(Urgency::kFresh).empty() ||
                      (most_backlog > 0 && !lane(Urgency::kBacklog).empty());
    return (jobs && most > 0) || next_.stop || !next_.tasks.empty() || !next_.hurried.empty();
  };
  const auto limit = deadline.value_or(Clock::time_point::max());
  for (release_routine(); !ready() && Clock::now() < limit; release_routine()) {
    const auto until = lane(Urgency::kRoutine).empty() ? limit : std::min(limit, routine_due_);
    if (until == Clock::time_point::max()) {
      changed_.wait(lock);
    } else {
      changed_.wait_until(lock, until);
    }
  }
  Turn turn = std::exchange(next_, Turn{});
  next_.stop = turn.stop;
  if (!turn.hurried.empty()) promote(turn.hurried);
  const auto take_from = [&](Urgency urgency, std::size_t count) {
    for (auto& jobs = lane(urgency); !jobs.empty() && turn.jobs.size() < count; jobs.pop_front()) {
      turn.jobs.push_back(std::move(jobs.front()));
    }
  };
  take_from(Urgency::kNeeded, most);
  take_from(Urgency::kFresh, most);
  if (turn.jobs.empty()) take_from(Urgency::kBacklog, std::min(most, most_backlog));
  return turn;
}

}  // namespace itrace::code
