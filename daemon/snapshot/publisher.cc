#include "daemon/snapshot/publisher.h"

#include <algorithm>
#include "daemon/snapshot/writer.h"

#include "daemon/snapshot/subject_fields.h"

namespace itrace {
namespace {

// Code that has not been saved by then is listed as missing.
constexpr std::chrono::seconds kCodeDeadline{20};
// Process events tell of a crash before they tell its signal.
constexpr std::chrono::seconds kSignalDeadline{2};

void add_command_line(const Process* process, v1::Trigger& trigger) {
  if (process == nullptr || !process->command_line) return;
  set_command_line(*process->command_line, trigger);
}

Summons summons_for(const Job& job, const ProcessSet& processes, const PrivacyRules& privacy) {
  const PrivacyGuard guard{privacy, processes, {}};
  Selector selector{processes, job.order.choice, job.header().trigger(), guard};
  Summons summons{job, job.header().trigger(), {}, !selector.narrows()};
  for (const auto& [pid, programs] : processes.by_pid) {
    if (programs.back().end_ns == 0 && selector.keeps(programs.back()) != summons.all_others)
      summons.pids.push_back(pid);
  }
  return summons;
}

}  // namespace

Publisher::Publisher(Loop& loop, Jobs& jobs, Means means)
    : loop_(loop), jobs_(jobs), means_(std::move(means)) {
  jobs.copied.listen([this](const JobPtr& job) { gather(job); });
  jobs.amended.listen([this] { advance(); });
  means_.fetcher.progressed().listen([this] { advance(); });
  means_.tracker.forgetting.listen([this](Mentions& needed) { jobs_.add_mentions(needed); });
}

void Publisher::gather(const JobPtr& job) {
  means_.tracker.drain();
  const auto mentions = std::make_shared<Mentions>();
  job->rest->add_mentions(*mentions);
  if (job->trace && job->trace != job->rest) job->trace->add_mentions(*mentions);
  const v1::Trigger& trigger = job->header().trigger();
  note_mention(*mentions, trigger.pid(), trigger.tid(), trigger.time_ns());
  std::set<std::int32_t> pids;
  for (const auto& [tid, mention] : *mentions) pids.insert(mention.pid);
  const auto testimony = std::make_shared<Testimony>();
  const Task done = [this, weak = std::weak_ptr{job}, mentions, testimony,
                     left = std::make_shared<std::size_t>(means_.witnesses.size() + 1)] {
    if (--*left != 0) return;
    means_.tracker.drain();
    for (const Testimony::Waiting& each : testimony->waiting)
      note_mention(*mentions, each.origin.pid, each.origin.tid, each.origin.time, false);
    gather_code(weak.lock(), *mentions, testimony);
  };
  const Summons summons = summons_for(*job, means_.tracker.table().processes(), means_.privacy);
  for (const auto& witness : means_.witnesses) witness->testify(summons, testimony, done);
  means_.inspector.refresh({pids.begin(), pids.end()}, done);
}

void Publisher::gather_code(const JobPtr& job, const Mentions& mentions,
                            std::shared_ptr<const Testimony> testimony) {
  const auto input = std::make_shared<SnapshotInput>();
  input->testimony = std::move(testimony);
  input->job = job->order.data;
  input->choice = job->order.choice;
  input->processes = means_.tracker.table().extract(mentions);
  input->privacy = means_.privacy;
  const auto errand =
      std::make_shared<CodeErrand>(loop_, means_.fetcher, *input, [this] { advance(); });
  const auto signal_wait = std::make_shared<Timer>(loop_);
  if (job->order.data.awaits_signal()) signal_wait->start(kSignalDeadline, [this] { advance(); });
  gathering_.push_back({job, input, errand, signal_wait});
  errand->start(mentions);
  job->timer.start(kCodeDeadline, [this, &late = *job] { write(late); });
  advance();
}

void Publisher::advance() {
  for (auto next = gathering_.begin(); next != gathering_.end();) {
    const Gathering& each = *next++;
    const bool waits = each.signal_wait->pending() && each.job->order.data.awaits_signal();
    if (each.errand->advance() && !waits) write(*each.job);
  }
}

void Publisher::hurry() {
  while (!gathering_.empty()) write(*gathering_.front().job);
}

void Publisher::write(const Job& job) {
  const auto place = std::find_if(gathering_.begin(), gathering_.end(),
                                  [&](const Gathering& each) { return each.job.get() == &job; });
  Gathering gathered = std::move(*place);
  gathering_.erase(place);
  gathered.job->timer.cancel();
  gathered.errand->conclude();
  SnapshotInput& input = *gathered.input;
  input.job = job.order.data;  // Its signal may have been amended.
  input.trace = job.trace;
  input.rest = job.rest;
  input.losses = means_.losses.all();
  // The command line is read in the background, and may have come in only now.
  v1::Trigger& trigger = *input.job.mutable_header()->mutable_trigger();
  if (input.testimony->trigger.command_line().empty())
    add_command_line(means_.tracker.table().processes().at(trigger.pid(), trigger.time_ns()),
                     trigger);
  const bool posted = writer_.try_post(
      [this, weak = std::weak_ptr{gathered.job}, input = std::move(gathered.input)]() mutable {
        Result<v1::Snapshot> outcome =
            write_snapshot(*input, means_.sources, means_.store, means_.fetcher.cache());
        // The input shares regions and files with the table, so it is destroyed on the loop.
        loop_.post([this, weak, input = std::move(input), outcome = std::move(outcome)]() mutable {
          jobs_.finish(weak.lock(), std::move(outcome));
        });
      });
  if (!posted)
    jobs_.finish(gathered.job,
                 fail(EAGAIN, "too many snapshots are waiting to be written", "try again later"));
}

}  // namespace itrace
