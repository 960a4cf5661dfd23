#include "daemon/capture/jobs.h"

#include <fmt/core.h>
#include <google/protobuf/util/time_util.h>
#include <sys/random.h>
#include <algorithm>
#include <array>
#include <ctime>
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using Stage = Job::Stage;

// A job that has outlived this many daemons may be what kills them.
constexpr std::uint32_t kMaxAdoptions = 5;

// Only triggered jobs are stored, and those have no match. A scope that is unknown is the
// narrowest.
Choice stored_choice(const v1::Selection& selection) {
  if (selection.scope().empty()) return {};
  return {{}, kind_named(selection.scope(), Scope::kMachine).value_or(Scope::kProcess)};
}

// The same for an unfinished copy and the whole one.
std::string key_name_of(const Capture& capture) {
  return fmt::format("{} {}", capture.index().job_ids(0), capture.index().clock().perf_ns());
}

}  // namespace

void Order::set_scope(Scope scope) {
  choice.scope = scope;
  header().mutable_selection()->set_scope(std::string{name_of(scope)});
}

Jobs::Jobs(Loop& loop, RingClock& clock, State& state) : loop_(loop), clock_(clock), state_(state) {
  state.saving.listen([this](state::Recorder& saved) {
    for (const JobPtr& job : jobs_) {
      if (job->triggered()) *saved.add_jobs() = job->order.data;
    }
  });
  state.keeping.listen([this](std::vector<Keepsake>& items) { add_keepsakes(items); });
}

void Jobs::restore(State::Inherited& left,
                   const std::function<bool(const std::string&)>& is_published) {
  // By job, oldest first. One that runs on after its trigger has two.
  std::map<std::string, std::vector<std::shared_ptr<Capture>>> copies;
  for (auto item = left.held.lower_bound(kFirstCaptureKey); item != left.held.end(); ++item) {
    next_capture_key_ = item->first + 1;
    const auto capture = Capture::adopt(std::move(item->second));
    if (!capture || (*capture)->index().job_ids().empty()) continue;
    capture_keys_[key_name_of(**capture)] = item->first;
    for (const std::string& id : (*capture)->index().job_ids()) copies[id].push_back(*capture);
  }
  for (const state::Job& data : left.saved.jobs()) {
    const std::string& id = data.header().id();
    if (is_published(id)) continue;
    if (data.adoptions() >= kMaxAdoptions) {
      log::error("giving up on snapshot {}: {} daemons died while writing it", id,
                 data.adoptions());
      continue;
    }
    log::info("finishing snapshot {}, which the last daemon left half done", id);
    const JobPtr job = add({data, stored_choice(data.header().selection()), {}, {}}, nullptr);
    job->order.data.set_adoptions(data.adoptions() + 1);
    const auto& own = copies[id];
    if (own.empty()) continue;
    job->trace = own.front();
    if (data.header().selection().after_ns() != 0 && own.size() == 1) {
      job->began -= Duration{clock_.now() - data.header().trigger().time_ns()};
      run_on(job);
    } else {
      job->rest = own.back();
      mark_copied(job);
    }
  }
}

void Jobs::add_keepsakes(std::vector<Keepsake>& items) {
  std::map<std::string, std::uint64_t> keys;
  for (const Capture* capture : captures()) {
    if (capture->fd() < 0) continue;
    const std::string name = key_name_of(*capture);
    const auto known = capture_keys_.find(name);
    keys[name] = known != capture_keys_.end() ? known->second : next_capture_key_++;
    items.push_back({.key = keys[name], .fd = capture->fd()});
  }
  capture_keys_ = std::move(keys);
}

void Jobs::run_on(const JobPtr& job) {
  job->stage = Stage::kRunningOn;
  job->timer.start(Duration{job->header().selection().after_ns()} - job->age(),
                   [this, &waiter = *job] {
                     waiter.stage = Stage::kQueuedForRest;
                     ready();
                   });
}

void Jobs::mark_copied(const JobPtr& job) {
  job->stage = Stage::kCopied;
  loop_.post([this, job] { copied(job); });
}

void Jobs::finish(const JobPtr& job, Result<v1::Snapshot> outcome) {
  jobs_.remove(job);
  job->order.holds.clear();
  finished(job->header(), outcome, job->age() - Duration{job->header().selection().after_ns()});
  if (job->triggered()) {
    state_.persist();
  } else {
    job->done(std::move(outcome));
  }
  if (!in_stage({Stage::kQueued, Stage::kQueuedForRest}).empty() || job->stage == Stage::kQueued)
    ready();
}

Order Jobs::new_order(TriggerKind kind, std::uint64_t time_ns) {
  Order order;
  v1::Snapshot& header = order.header();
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
  header.set_service(std::string{name_of(kind)});
  header.mutable_trigger()->set_kind(std::string{name_of(kind)});
  header.mutable_trigger()->set_time_ns(time_ns);
  return order;
}

JobPtr Jobs::add(Order order, Job::Done done) {
  const JobPtr& job = jobs_.emplace_back(std::make_shared<Job>(loop_));
  job->order = std::move(order);
  job->done = std::move(done);
  return job;
}

std::size_t Jobs::count(bool triggered) const {
  return static_cast<std::size_t>(std::count_if(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    return job->triggered() == triggered;
  }));
}

std::vector<JobPtr> Jobs::in_stage(std::initializer_list<Stage> stages) const {
  std::vector<JobPtr> found;
  std::copy_if(jobs_.begin(), jobs_.end(), std::back_inserter(found), [&](const JobPtr& job) {
    return std::find(stages.begin(), stages.end(), job->stage) != stages.end();
  });
  return found;
}

Result<> Jobs::request(Order order, Job::Done done) {
  if (count(false) >= kMaxRequested) {
    return fail(EAGAIN, fmt::format("{} snapshots are waiting to be written", kMaxRequested),
                "try again later");
  }
  add(std::move(order), std::move(done));
  ready();
  return {};
}

JobPtr Jobs::trigger(Order order, std::shared_ptr<void> until_copied) {
  JobPtr job = add(std::move(order), nullptr);
  job->until_copied = std::move(until_copied);
  return job;
}

bool Jobs::has_room_for_trigger(const std::string& service, bool is_new_bug) const {
  const auto own = std::count_if(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    return job->header().service() == service;
  });
  return count(true) < kMaxTriggered && own < kMaxTriggeredPerService * (is_new_bug ? 2 : 1);
}

std::map<std::int32_t, std::int32_t> Jobs::awaited_signals() const {
  std::map<std::int32_t, std::int32_t> threads;
  for (const JobPtr& job : jobs_) {
    const v1::Trigger& trigger = job->header().trigger();
    if (job->order.data.awaits_signal()) threads.emplace(trigger.pid(), trigger.tid());
  }
  return threads;
}

void Jobs::amend_signal(std::int32_t pid, int signal) {
  bool any = false;
  for (const JobPtr& job : jobs_) {
    v1::Trigger& trigger = *job->order.header().mutable_trigger();
    if (trigger.pid() != pid || !job->order.data.awaits_signal()) continue;
    job->order.data.clear_awaits_signal();
    trigger.set_signal(signal);
    trigger.set_signal_name(signal_name(signal));
    any = true;
  }
  if (!any) return;
  state_.persist();
  amended();
}

bool Jobs::awaits_copy(int cpu) const {
  return std::any_of(jobs_.begin(), jobs_.end(), [&](const JobPtr& job) {
    const v1::Trigger& trigger = job->header().trigger();
    return job->stage == Stage::kQueued && !job->trace && trigger.has_cpu() && trigger.cpu() == cpu;
  });
}

void Jobs::add_mentions(Mentions& mentions) const {
  for (const Capture* capture : captures()) capture->add_mentions(mentions);
  for (const JobPtr& job : jobs_) {
    const v1::Trigger& trigger = job->header().trigger();
    note_mention(mentions, trigger.pid(), trigger.tid(), trigger.time_ns());
  }
}

std::vector<const Capture*> Jobs::captures() const {
  std::set<const Capture*> all;
  for (const JobPtr& job : jobs_) all.insert({job->trace.get(), job->rest.get()});
  all.erase(nullptr);
  return {all.begin(), all.end()};
}

std::uint64_t Jobs::copy_bytes() const {
  std::uint64_t total = 0;
  for (const Capture* capture : captures()) total += capture->size();
  return total;
}

}  // namespace itrace
