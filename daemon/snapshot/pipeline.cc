#include "daemon/snapshot/pipeline.h"

#include <fmt/core.h>
#include <google/protobuf/util/time_util.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "daemon/capture/losses.h"
#include "daemon/snapshot/code_errand.h"
#include "daemon/snapshot/writer.h"
#include "daemon/store/store.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Requests that arrive while one is being written share the next copy, but wait no longer than
// this for it: the history that they want is being overwritten.
constexpr auto kShareWindow = 250ms;
// Code that has not been saved by then is listed as missing.
constexpr auto kCodeDeadline = 20s;
// A job that has outlived this many daemons may be what kills them.
constexpr std::uint32_t kMaxAdoptions = 5;

}  // namespace

struct Pipeline::Job {
  explicit Job(Loop& loop) : timer(loop) {}

  bool triggered() const { return !done; }
  const v1::Snapshot& header() const { return data.header(); }

  state::Job data;
  Done done;
  Stage stage = Stage::kQueued;
  Clock::time_point began = Clock::now();
  Timer timer;
  std::shared_ptr<void> until_copied;
  std::shared_ptr<const Capture> trace;
  std::shared_ptr<const Capture> rest;
  // While gathering.
  Mentions mentions;
  std::shared_ptr<SnapshotInput> input;
  std::shared_ptr<CodeErrand> errand;
};

Pipeline::Pipeline(Loop& loop, PerfClock& clock, RingSet& rings, LossLog& losses, Tracker& tracker,
                   Store& store, CodeCache& code, const Abilities& abilities, Hooks hooks)
    : loop_(loop),
      clock_(clock),
      rings_(rings),
      losses_(losses),
      tracker_(tracker),
      store_(store),
      code_(code),
      abilities_(abilities),
      hooks_(std::move(hooks)),
      share_timer_(loop) {}

state::Job Pipeline::new_job(const std::string& kind, std::uint64_t time_ns) {
  state::Job job;
  v1::Snapshot& header = *job.mutable_header();
  *header.mutable_time() =
      google::protobuf::util::TimeUtil::NanosecondsToTimestamp(clock_.to_wall(time_ns));
  const std::time_t seconds = header.time().seconds();
  std::tm utc{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", ::gmtime_r(&seconds, &utc));
  std::array<std::uint8_t, 3> random{};
  if (::getrandom(random.data(), random.size(), GRND_INSECURE) < 0)
    std::memcpy(random.data(), &time_ns, random.size());
  header.set_id(fmt::format("{}-{}", stamp.data(), to_hex(random)));
  header.set_service(kind);
  header.mutable_trigger()->set_kind(kind);
  header.mutable_trigger()->set_time_ns(time_ns);
  return job;
}

Pipeline::JobPtr Pipeline::add(state::Job data, Done done) {
  const JobPtr& job = jobs_.emplace_back(std::make_shared<Job>(loop_));
  job->data = std::move(data);
  job->done = std::move(done);
  return job;
}

std::size_t Pipeline::count(bool triggered) const {
  return static_cast<std::size_t>(std::count_if(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    return job->triggered() == triggered;
  }));
}

std::vector<Pipeline::JobPtr> Pipeline::in_stage(std::initializer_list<Stage> stages) const {
  std::vector<JobPtr> found;
  std::copy_if(jobs_.begin(), jobs_.end(), std::back_inserter(found), [&](const JobPtr& job) {
    return std::find(stages.begin(), stages.end(), job->stage) != stages.end();
  });
  return found;
}

Result<> Pipeline::request(state::Job job, Done done) {
  if (count(false) >= kMaxRequested) {
    return fail(EAGAIN, fmt::format("{} snapshots are waiting to be written", kMaxRequested),
                "try again later");
  }
  add(std::move(job), std::move(done));
  hooks_.ready();
  return {};
}

void Pipeline::trigger(state::Job job, std::shared_ptr<void> until_copied) {
  add(std::move(job), nullptr)->until_copied = std::move(until_copied);
}

bool Pipeline::has_room_for_trigger(const std::string& service) const {
  const auto own = std::count_if(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    return job->header().service() == service;
  });
  return count(true) < kMaxTriggered && own < kMaxTriggeredPerService;
}

void Pipeline::rescue(const std::vector<Group*>& groups) {
  if (groups.empty()) return;
  if (!has_room_for_trigger("reconfigure")) {
    return log::warn(
        "too many snapshots are waiting to be written, so the replaced rings are not saved");
  }
  state::Job job = new_job("reconfigure", clock_.now());
  job.mutable_header()->mutable_trigger()->set_reason(
      "the history of rings that a new configuration replaced");
  copy_for({add(std::move(job), nullptr)}, groups);
}

void Pipeline::amend_signal(std::int32_t pid, int signal) {
  for (const JobPtr& job : jobs_) {
    v1::Trigger& trigger = *job->data.mutable_header()->mutable_trigger();
    if (trigger.kind() != "crash" || trigger.pid() != pid || trigger.signal() != 0) continue;
    trigger.set_signal(signal);
    trigger.set_signal_name(signal_name(signal));
  }
}

bool Pipeline::awaits_copy(int cpu) const {
  return std::any_of(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    const v1::Trigger& trigger = job->header().trigger();
    return job->stage == Stage::kQueued && trigger.has_cpu() && trigger.cpu() == cpu;
  });
}

bool Pipeline::trigger_waits() const {
  return std::any_of(jobs_.begin(), jobs_.end(), [](const JobPtr& job) {
    return job->triggered() && job->stage == Stage::kQueued;
  });
}

void Pipeline::add_mentions(Mentions& mentions) const {
  for (const Capture* capture : captures()) capture->add_mentions(mentions);
  for (const JobPtr& job : jobs_) {
    const v1::Trigger& trigger = job->header().trigger();
    note_mention(mentions, trigger.pid(), trigger.tid(), trigger.time_ns());
  }
}

// Which of the waiting jobs may have their copy now.
std::vector<Pipeline::JobPtr> Pipeline::admit(std::vector<JobPtr> waiting) {
  const bool urgent = std::any_of(waiting.begin(), waiting.end(),
                                  [](const JobPtr& job) { return job->triggered(); });
  const bool writing = !in_stage({Stage::kGathering, Stage::kWriting}).empty();
  std::uint64_t needed = rings_.mapped_bytes() + copy_bytes();
  for (const Group* group : rings_.groups()) needed += group->copy_bytes();
  if (copy_bytes() == 0 || needed <= rings_.layout().memory_limit) {
    return urgent || !writing || !share_timer_.pending() ? waiting : std::vector<JobPtr>{};
  }
  if (writing) return {};

  // The memory is held by jobs that run on, and only finishing them frees it.
  if (urgent) {
    for (const JobPtr& job : in_stage({Stage::kRunningOn})) stop_running_on(*job);
  }
  if (std::vector<JobPtr> finishing = in_stage({Stage::kQueuedForRest}); !finishing.empty())
    return finishing;
  for (const JobPtr& job : waiting) {
    finish(job,
           fail(EAGAIN, "a snapshot with --after holds the memory that is set aside for copies",
                "wait for it to end, or raise memory_limit"));
  }
  return {};
}

void Pipeline::copy(bool force) {
  std::vector<JobPtr> jobs = in_stage({Stage::kQueued, Stage::kQueuedForRest});
  if (!jobs.empty() && !force) jobs = admit(std::move(jobs));
  if (jobs.empty()) return;
  std::vector<Group*> groups = rings_.groups();
  std::erase_if(groups, [&](const Group* group) {
    return !is_source(group->kind()) ||
           std::none_of(jobs.begin(), jobs.end(), [&](const JobPtr& job) {
             const v1::Selection& selection = job->header().selection();
             const bool is_trace = group->kind() == GroupKind::kPt;
             const bool now =
                 job->stage == Stage::kQueued ? is_trace || selection.after_ns() == 0 : !is_trace;
             const auto& cpus = selection.cpus();
             return now && (cpus.empty() ||
                            std::find(cpus.begin(), cpus.end(), group->cpu()) != cpus.end());
           });
  });
  copy_for(jobs, groups);
  share_timer_.start(kShareWindow, [this] {
    if (!in_stage({Stage::kQueued, Stage::kQueuedForRest}).empty()) hooks_.ready();
  });
}

void Pipeline::copy_for(const std::vector<JobPtr>& jobs, const std::vector<Group*>& groups) {
  Capture::Order order{groups, {}, abilities_.pt ? &*abilities_.pt : nullptr, [this](Group& group) {
                         rings_.resume(group);
                       }};
  // Adopted PT rings cannot be described if the PMU has become unusable since.
  std::erase_if(order.groups, [&](const Group* group) {
    return order.pmu == nullptr && group->kind() == GroupKind::kPt;
  });
  for (const JobPtr& job : jobs) {
    if (job->triggered()) order.job_ids.push_back(job->header().id());
  }
  const auto capture = Capture::take(order, clock_);
  if (!capture) {
    for (const JobPtr& job : jobs) finish(job, fail_in("copying the rings", capture.error()));
    return;
  }
  if (!groups.empty()) ++figures_.copies;
  if (const std::uint64_t stopped = (*capture)->stopped_at_ns(); stopped != 0) {
    figures_.last_stop_ns = (*capture)->stopped_for_ns();
    figures_.last_stop_bytes = 0;
    for (const auto& ring : (*capture)->index().rings())
      figures_.last_stop_bytes += ring.trace().size();
    losses_.add(make_loss({"pt", {}, "snapshot", "stopped to be copied"}, stopped,
                          stopped + figures_.last_stop_ns));
  }
  for (const JobPtr& job : jobs) {
    job->until_copied.reset();
    const Duration after{job->header().selection().after_ns()};
    if (job->stage == Stage::kQueued) job->trace = *capture;
    if (job->stage == Stage::kQueued && after != 0s) {
      job->stage = Stage::kRunningOn;
      job->timer.start(after - (Clock::now() - job->began), [this, &waiter = *job] {
        waiter.stage = Stage::kQueuedForRest;
        hooks_.ready();
      });
    } else {
      job->rest = *capture;
      job->stage = Stage::kGathering;
      // Later, so that frozen groups are re-armed first.
      loop_.post([this, job] { gather(job); });
    }
  }
  if (!order.job_ids.empty()) hooks_.changed();
}

void Pipeline::stop_running_on(Job& job) {
  job.timer.cancel();
  job.stage = Stage::kQueuedForRest;
  job.data.mutable_header()->mutable_selection()->set_after_ns(
      static_cast<std::uint64_t>(Duration{Clock::now() - job.began}.count()));
}

void Pipeline::gather(const JobPtr& job) {
  tracker_.drain();
  job->rest->add_mentions(job->mentions);
  if (job->trace && job->trace != job->rest) job->trace->add_mentions(job->mentions);
  const v1::Trigger& trigger = job->header().trigger();
  note_mention(job->mentions, trigger.pid(), trigger.tid(), trigger.time_ns());
  std::set<std::int32_t> pids;
  for (const auto& [tid, mention] : job->mentions) pids.insert(mention.pid);
  tracker_.refresh({pids.begin(), pids.end()}, [this, job] { gather_code(job); });
}

void Pipeline::gather_code(const JobPtr& job) {
  job->input = std::make_shared<SnapshotInput>();
  SnapshotInput& input = *job->input;
  input.processes = tracker_.table().extract(job->mentions);
  input.privacy = tracker_.privacy();
  input.dumps_watched_since_ns = tracker_.dumps_watched_since();
  job->errand = std::make_shared<CodeErrand>(loop_, tracker_, code_, input, [this] { advance(); });
  job->errand->start(job->header(), std::exchange(job->mentions, {}));
  job->timer.start(kCodeDeadline, [this, weak = std::weak_ptr{job}] { write(weak.lock()); });
  advance();
}

void Pipeline::advance() {
  for (const JobPtr& job : in_stage({Stage::kGathering})) {
    if (job->errand && job->errand->advance()) write(job);
  }
}

void Pipeline::hurry() {
  for (const JobPtr& job : in_stage({Stage::kRunningOn})) stop_running_on(*job);
  for (const JobPtr& job : in_stage({Stage::kGathering})) {
    if (job->input) write(job);
  }
  hooks_.ready();
}

void Pipeline::write(const JobPtr& job) {
  job->stage = Stage::kWriting;
  job->timer.cancel();
  SnapshotInput& input = *job->input;
  input.job = job->data;
  input.trace = job->trace;
  input.rest = job->rest;
  input.losses = losses_.all();
  std::exchange(job->errand, nullptr)->conclude();
  // The command line is read in the background, and may have come in only now.
  v1::Trigger& trigger = *input.job.mutable_header()->mutable_trigger();
  const Process* culprit = tracker_.table().processes().at(trigger.pid(), trigger.time_ns());
  if (culprit != nullptr && culprit->command_line) {
    for (std::string_view rest = *culprit->command_line; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find('\0'));
      trigger.add_command_line(valid_utf8(word));
      rest.remove_prefix(std::min(rest.size(), word.size() + 1));
    }
  }
  const bool posted =
      writer_.try_post([this, weak = std::weak_ptr{job}, input = std::move(job->input)]() mutable {
        Result<v1::Snapshot> outcome = write_snapshot(*input, store_, code_);
        // The input shares regions and files with the table, so it is destroyed on the loop.
        loop_.post([this, weak, input = std::move(input), outcome = std::move(outcome)]() mutable {
          finish(weak.lock(), std::move(outcome));
        });
      });
  if (!posted)
    finish(job, fail(EAGAIN, "too many snapshots are waiting to be written", "try again later"));
}

void Pipeline::finish(const JobPtr& job, Result<v1::Snapshot> outcome) {
  jobs_.remove(job);
  hooks_.finished(job->header(), outcome,
                  Clock::now() - job->began - Duration{job->header().selection().after_ns()});
  if (job->triggered()) {
    hooks_.changed();
  } else {
    job->done(std::move(outcome));
  }
  if (!in_stage({Stage::kQueued, Stage::kQueuedForRest}).empty() || job->stage == Stage::kQueued)
    hooks_.ready();
}

void Pipeline::save(state::Recorder& saved) const {
  for (const JobPtr& job : jobs_) {
    if (job->triggered()) *saved.add_jobs() = job->data;
  }
}

void Pipeline::restore(const state::Recorder& saved,
                       std::vector<std::shared_ptr<Capture>> captures) {
  for (const state::Job& data : saved.jobs()) {
    const std::string& id = data.header().id();
    if (store_.contains(id)) continue;
    const JobPtr job = add(data, nullptr);
    job->data.set_adoptions(data.adoptions() + 1);
    if (data.adoptions() >= kMaxAdoptions) {
      log::error("giving up on snapshot {}: {} daemons died while writing it", id,
                 data.adoptions());
      jobs_.pop_back();
      continue;
    }
    log::info("finishing snapshot {}, which the last daemon left half done", id);
    for (std::shared_ptr<Capture>& capture : captures) {
      const auto& ids = capture->index().job_ids();
      if (std::find(ids.begin(), ids.end(), id) != ids.end()) job->trace = job->rest = capture;
    }
    if (!job->rest) continue;
    job->stage = Stage::kGathering;
    loop_.post([this, job] { gather(job); });
  }
}

std::vector<const Capture*> Pipeline::captures() const {
  std::set<const Capture*> all;
  for (const JobPtr& job : jobs_) all.insert({job->trace.get(), job->rest.get()});
  all.erase(nullptr);
  return {all.begin(), all.end()};
}

std::uint64_t Pipeline::copy_bytes() const {
  std::uint64_t total = 0;
  for (const Capture* capture : captures()) total += capture->size();
  return total;
}

}  // namespace itrace
