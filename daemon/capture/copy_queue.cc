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
// Copying takes these CPUs from the applications, and is bound by memory soon after.
constexpr std::size_t kCpusPerHelper = 8;
constexpr std::size_t kMaxHelpers = 31;

bool is_narrow(const JobPtr& job) { return static_cast<bool>(job->order.find_subjects); }

}  // namespace

// Which of the waiting jobs may have their copy now.
CopyQueue::Batch CopyQueue::admit(std::vector<JobPtr> waiting) {
  const bool urgent = std::any_of(waiting.begin(), waiting.end(),
                                  [](const JobPtr& job) { return job->triggered(); });
  const bool holding = std::any_of(waiting.begin(), waiting.end(),
                                   [](const JobPtr& job) { return !job->order.holds.empty(); });
  const bool writing = !jobs_.in_stage({Stage::kCopied}).empty();
  const std::uint64_t limit = rings_.layout().memory_limit;
  const std::uint64_t room = limit - std::min(limit, rings_.mapped_bytes() + jobs_.copy_bytes());
  std::uint64_t whole = 0;
  for (const Group* group : rings_.groups()) whole += group->copy_bytes();
  if (jobs_.copy_bytes() == 0 || whole <= room) {
    return urgent || holding || !writing || !share_timer_.pending() ? Batch{waiting} : Batch{};
  }

  // A client's request must not keep a crash's trace from being written for long.
  if (!patience_timer_.pending()) {
    patience_timer_.start(kShareWindow, [this] {
      for (const JobPtr& job : jobs_.in_stage({Stage::kQueued})) {
        if (!job->triggered()) job->order.holds.clear();
      }
    });
  }
  Batch narrow{{}, room};
  std::copy_if(waiting.begin(), waiting.end(), std::back_inserter(narrow.jobs),
               [&](const JobPtr& job) { return is_narrow(job) && job->needs.value_or(0) <= room; });
  if (!narrow.jobs.empty()) return narrow;
  if (writing) return {};

  // The memory is held by jobs that run on, and only finishing them frees it.
  if (urgent) stop_running_on();
  if (std::vector<JobPtr> finishing = jobs_.in_stage({Stage::kQueuedForRest}); !finishing.empty())
    return {finishing};
  for (const JobPtr& job : waiting) {
    jobs_.finish(
        job, fail(EAGAIN, "a snapshot with --after holds the memory that is set aside for copies",
                  "wait for it to end, or raise memory_limit"));
  }
  return {};
}

void CopyQueue::copy(bool force) {
  if (force) await_copy();
  if (!copying_.empty()) return;
  Batch batch{jobs_.in_stage({Stage::kQueued, Stage::kQueuedForRest})};
  if (!batch.jobs.empty() && !force) batch = admit(std::move(batch.jobs));
  const std::vector<JobPtr>& jobs = batch.jobs;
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
  begin(batch, std::move(groups));
  if (force) await_copy();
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
  await_copy();
  begin({{jobs_.trigger(std::move(order))}}, groups);
  await_copy();
}

void CopyQueue::begin(const Batch& batch, std::vector<Group*> groups) {
  RingCopy::Wish wish;
  wish.groups = std::move(groups);
  wish.room = batch.room;
  std::vector<FindSubjects> finders;
  for (const JobPtr& job : batch.jobs) {
    if (job->triggered()) wish.job_ids.push_back(job->header().id());
    if (job->header().trigger().has_cpu()) wish.certain_cpus.insert(job->header().trigger().cpu());
    for (Hold& hold : std::exchange(job->order.holds, {})) wish.holds.push_back(std::move(hold));
    finders.push_back(job->order.find_subjects);
  }
  if (std::all_of(batch.jobs.begin(), batch.jobs.end(), is_narrow)) {
    wish.find_subjects = [finders](PidSet& pids) {
      return std::all_of(finders.begin(), finders.end(),
                         [&](const FindSubjects& find) { return find(pids); });
    };
  }
  wish.secured = [this, send = inbox_.sender()](const std::shared_ptr<Capture>& capture) {
    send([this, capture] {
      for (const JobPtr& job : copying_) job->trace = capture;
      state_.hand_to_keeper();  // A frozen group's job is in the state file already.
      ended();
    });
  };
  copying_ = batch.jobs;
  crew_.grow(std::min({rings_.cpus().online.size() / kCpusPerHelper, kMaxHelpers,
                       std::size_t{std::thread::hardware_concurrency()} - 1}));
  std::ignore = worker_.try_post(
      [this, send = inbox_.sender(), copy = std::make_shared<RingCopy>(means_, std::move(wish))] {
        send([this, outcome = std::make_shared<Result<RingCopy::Outcome>>(copy->run(crew_))] {
          end(std::move(*outcome));
        });
      });
}

void CopyQueue::await_copy() {
  while (!copying_.empty()) inbox_.wait_and_run(std::chrono::steady_clock::now() + 1h);
}

void CopyQueue::end(Result<RingCopy::Outcome> outcome) {
  for (const JobPtr& job : std::exchange(copying_, {})) {
    if (!outcome) {
      jobs_.finish(job, fail_in("copying the rings", outcome.error()));
    } else if (outcome->capture) {
      hand_over(job, outcome->capture);
    } else {
      job->needs = outcome->needs;
      job->order.holds = outcome->holds;
    }
  }
  const Capture* capture = outcome ? outcome->capture.get() : nullptr;
  if (capture != nullptr && !capture->index().job_ids().empty()) state_.persist();
  ended();
  if (capture != nullptr) count(*capture);
}

void CopyQueue::hand_over(const JobPtr& job, const std::shared_ptr<Capture>& capture) {
  job->until_copied.reset();
  const Duration after{job->header().selection().after_ns()};
  if (job->stage == Stage::kQueued) job->trace = capture;
  if (job->stage == Stage::kQueued && after != 0s) {
    jobs_.run_on(job);
  } else {
    job->rest = capture;
    jobs_.mark_copied(job);
  }
}

// Once frozen groups have been re-armed, since their stop lasts until then.
void CopyQueue::count(const Capture& capture) {
  if (!capture.index().rings().empty()) ++figures_.copies;
  if (capture.index().pt_info().empty()) return;
  figures_.last_stop_ns = figures_.last_stop_bytes = 0;
  for (const state::Capture::Ring& ring : capture.index().rings()) {
    const Group* group = rings_.find(GroupKind{ring.kind()}, static_cast<int>(ring.cpu()));
    if (group == nullptr || !ring.has_gaps() || group->dead) continue;
    figures_.last_stop_ns =
        std::max(figures_.last_stop_ns, group->gate()->length_of_stop(ring.end_ns()));
    figures_.last_stop_bytes += ring.trace().size();
  }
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
