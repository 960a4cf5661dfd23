// What clients ask of the recorder: snapshots, pauses, loans and triggers.

#include <algorithm>

#include "daemon/recorder/recorder.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kLongestAfter = 10min;
constexpr std::size_t kLongestReason = 1024;
constexpr std::size_t kLongestCorrelationId = 128;

Result<Duration> duration_of(const google::protobuf::Duration& value, std::string_view name,
                             Duration longest) {
  const std::chrono::seconds whole{value.seconds()};
  if (value.seconds() < 0 || value.nanos() < 0 ||
      whole > std::chrono::duration_cast<std::chrono::seconds>(longest) ||
      whole + Duration{value.nanos()} > longest) {
    return fail(EINVAL, fmt::format("`{}` is out of range", name),
                "give from 0 to " + format_duration(longest));
  }
  return whole + Duration{value.nanos()};
}

}  // namespace

void Recorder::take(const v1::TakeSnapshotRequest& request, const Requester& who,
                    std::function<void(Result<v1::Snapshot>)> done) {
  const auto queued = [&]() -> Result<> {
    ITRACE_CHECK(Matcher::parse({request.match().begin(), request.match().end()}));
    ITRACE_TRY(last, duration_of(request.last(), "last", 365 * 24h));
    ITRACE_TRY(after, duration_of(request.after(), "after", kLongestAfter));
    if (request.reason().size() > kLongestReason ||
        request.correlation_id().size() > kLongestCorrelationId) {
      return fail(
          EINVAL, "the reason or the correlation id is too long",
          fmt::format("use at most {} and {} bytes", kLongestReason, kLongestCorrelationId));
    }
    const std::vector<int>& present = rings_.cpus().present;
    const std::set<std::uint32_t> cpus{request.cpus().begin(), request.cpus().end()};
    for (const std::uint32_t cpu : cpus) {
      if (std::binary_search(present.begin(), present.end(), static_cast<int>(cpu))) continue;
      return fail(EINVAL, fmt::format("this machine has no CPU {}", cpu),
                  "choose from " + format_cpu_list(present));
    }
    state::Job job = pipeline_->new_job("manual", clock_.now());
    v1::Snapshot& header = *job.mutable_header();
    header.set_correlation_id(valid_utf8(request.correlation_id()));
    header.mutable_trigger()->set_reason(valid_utf8(request.reason()));
    header.mutable_trigger()->set_requested_by(valid_utf8(who.name));
    job.set_for_root(who.is_root);
    job.set_for_outsider(!who.may_read);
    v1::Selection& selection = *header.mutable_selection();
    for (const std::string& term : request.match()) selection.add_match(valid_utf8(term));
    selection.mutable_cpus()->Add(cpus.begin(), cpus.end());
    selection.set_last_ns(static_cast<std::uint64_t>(last.count()));
    selection.set_after_ns(static_cast<std::uint64_t>(after.count()));
    return pipeline_->request(std::move(job), done);
  }();
  if (!queued) done(fail(queued.error()));
}

Result<> Recorder::pause(const v1::PauseRequest& request) {
  ITRACE_TRY(duration, duration_of(request.duration(), "duration", 365 * 24h));
  service();
  rings_.set_paused(true);
  losses_.begin({"all", {}, "paused", "recording was paused"}, clock_.now());
  pause_until(request.has_duration() ? wall_clock_ns() + duration.count() : 0);
  persist();
  publish("state_changed", "recording is paused");
  return {};
}

void Recorder::pause_until(std::int64_t wall_ns) {
  paused_until_ = wall_ns;
  pause_timer_.cancel();
  if (wall_ns != 0)
    pause_timer_.start(Duration{wall_ns - wall_clock_ns()}, [this] { (void)resume(); });
}

Result<> Recorder::resume() {
  if (!rings_.paused()) return {};
  service();  // What happened during the pause fires nothing.
  pause_until(0);
  losses_.end("all", {}, "paused", clock_.now());
  rings_.set_paused(false);
  persist();
  log::info("recording has resumed");
  publish("state_changed", "recording has resumed");
  return {};
}

Result<Token> Recorder::lend(v1::LendResponse& response) {
  response.set_released(!rings_.groups(GroupKind::kPt).empty());
  if (Token loan = loan_.lock()) return loan;
  rings_.withhold_pt("lent", "Intel PT was lent to another program");
  publish("state_changed", "Intel PT is lent");
  Token loan{this, [this, alive = alive_](void*) {
               if (!*alive) return;
               rings_.release_pt("lent");
               persist();
               publish("state_changed", "the loan of Intel PT has ended");
             }};
  loan_ = loan;
  return loan;
}

// The TSC's offset changes across a suspend, and the driver does not restore PT after one.
void Recorder::prepare_for_sleep(bool sleeping) {
  if (sleeping) {
    losses_.begin({"all", {}, "suspend", "the machine was suspended"}, clock_.now());
    rings_.withhold_pt("suspend", "Intel PT was closed for a suspend, and its history dropped");
  } else {
    rings_.release_pt("suspend");
    losses_.end("all", {}, "suspend", clock_.now());
    dispatcher_->reattach();
  }
  persist();
}

void Recorder::add_trigger(const v1::AddTriggerRequest& request,
                           std::function<void(Result<v1::TriggerStatus>)> done) {
  auto config =
      parse_trigger(request.name(), {request.settings().begin(), request.settings().end()});
  if (!config) return done(fail(config.error()));
  if (const auto layout = layout_for(config_, handled_signals_ || config->handled); !layout)
    return done(fail(layout.error()));
  dispatcher_->add(std::move(*config),
                   [this, name = request.name(), done = std::move(done)](const Result<>& added) {
                     if (!added) return done(fail(added.error()));
                     follow_triggers();
                     for (v1::TriggerStatus& trigger : dispatcher_->status()) {
                       if (trigger.name() == name) return done(std::move(trigger));
                     }
                     done(fail(ENOENT, "the trigger was removed while it was being added"));
                   });
}

Result<> Recorder::remove_trigger(const std::string& name) {
  ITRACE_CHECK(dispatcher_->remove(name));
  follow_triggers();
  return {};
}

}  // namespace itrace
