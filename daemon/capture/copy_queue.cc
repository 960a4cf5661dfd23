#include "daemon/capture/copy_queue.h"

#include <algorithm>
#include "lib/base/log.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using Stage = Job::Stage;

// Requests that arrive while one is being written share the next copy, but wait no longer than
// this for it: the history that they want is being overwritten.
constexpr auto kShareWindow = 250ms;

}  // namespace

// Which of the waiting jobs may have their copy now.
std::vector<JobPtr> CopyQueue::admit(std::vector<JobPtr> waiting) {
  const bool urgent = std::any_of(waiting.begin(), waiting.end(),
                                  [](const JobPtr& job) { return job->triggered(); });
  const bool writing = !jobs_.in_stage({Stage::kCopied}).empty();
  std::uint64_t needed = rings_.mapped_bytes() + jobs_.copy_bytes();
  for (const Group* group : rings_.groups()) needed += group->copy_bytes();
  if (jobs_.copy_bytes() == 0 || needed <= rings_.layout().memory_limit) {
    return urgent || !writing || !share_timer_.pending() ? waiting : std::vector<JobPtr>{};
  }
  if (writing) return {};

  // The memory is held by jobs that run on, and only finishing them frees it.
  if (urgent) stop_running_on();
  if (std::vector<JobPtr> finishing = jobs_.in_stage({Stage::kQueuedForRest}); !finishing.empty())
    return finishing;
  for (const JobPtr& job : waiting) {
    jobs_.finish(
        job, fail(EAGAIN, "a snapshot with --after holds the memory that is set aside for copies",
                  "wait for it to end, or raise memory_limit"));
  }
  return {};
}

void CopyQueue::copy(bool force) {
  std::vector<JobPtr> jobs = jobs_.in_stage({Stage::kQueued, Stage::kQueuedForRest});
  if (!jobs.empty() && !force) jobs = admit(std::move(jobs));
  if (jobs.empty()) return;
  std::vector<Group*> groups = rings_.groups();
  std::erase_if(groups, [&](const Group* group) {
    return !group->is_source() || std::none_of(jobs.begin(), jobs.end(), [&](const JobPtr& job) {
      const v1::Selection& selection = job->header().selection();
      const bool is_trace = group->has_trace();
      const bool now =
          job->stage == Stage::kQueued ? is_trace || selection.after_ns() == 0 : !is_trace;
      const auto& cpus = selection.cpus();
      return now &&
             (cpus.empty() || std::find(cpus.begin(), cpus.end(), group->cpu()) != cpus.end());
    });
  });
  copy_for(jobs, groups);
  share_timer_.start(kShareWindow, [this] {
    if (!jobs_.in_stage({Stage::kQueued, Stage::kQueuedForRest}).empty()) jobs_.ready();
  });
}

void CopyQueue::rescue(const std::vector<Group*>& groups) {
  if (groups.empty()) return;
  Order order = jobs_.new_order(TriggerKind::kReconfigure, means_.clock.now());
  if (!jobs_.has_room_for_trigger(order.header().service())) {
    return log::warn(
        "too many snapshots are waiting to be written, so the replaced rings are not saved");
  }
  order.header().mutable_trigger()->set_reason(
      "the history of rings that a new configuration replaced");
  copy_for({jobs_.trigger(std::move(order))}, groups);
}

void CopyQueue::copy_for(const std::vector<JobPtr>& jobs, const std::vector<Group*>& groups) {
  std::vector<std::string> ids;
  for (const JobPtr& job : jobs) {
    if (job->triggered()) ids.push_back(job->header().id());
  }
  const auto made = RingCopy::make(means_, groups, ids);
  if (!made) {
    for (const JobPtr& job : jobs) jobs_.finish(job, fail_in("copying the rings", made.error()));
    return;
  }
  if (!groups.empty()) ++figures_.copies;
  figures_.last_stop = made->stop.value_or(figures_.last_stop);
  for (const JobPtr& job : jobs) {
    job->until_copied.reset();
    const Duration after{job->header().selection().after_ns()};
    if (job->stage == Stage::kQueued) job->trace = made->capture;
    if (job->stage == Stage::kQueued && after != 0s) {
      job->stage = Stage::kRunningOn;
      job->timer.start(after - job->age(), [this, &waiter = *job] {
        waiter.stage = Stage::kQueuedForRest;
        jobs_.ready();
      });
    } else {
      job->rest = made->capture;
      jobs_.mark_copied(job);
    }
  }
  if (!ids.empty()) state_.persist();
}

void CopyQueue::stop_running_on() {
  for (const JobPtr& job : jobs_.in_stage({Stage::kRunningOn})) {
    job->timer.cancel();
    job->stage = Stage::kQueuedForRest;
    job->order.header().mutable_selection()->set_after_ns(
        static_cast<std::uint64_t>(job->age().count()));
  }
}

}  // namespace itrace
