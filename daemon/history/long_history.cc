#include "daemon/history/long_history.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <cmath>

#include "itrace/v1/recorder.pb.h"
#include "lib/base/log.h"
#include "lib/probe/machine.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using google::protobuf::util::TimeUtil;

constexpr std::uint64_t kSecond = 1'000'000'000;
constexpr std::uint64_t kBatchNs = 5 * kSecond;
constexpr std::size_t kBatchBytes = 8 * kMiB;
// A machine that has run for less in so long, and has had no stall, is idle.
constexpr std::uint64_t kLeastCpuNs = kSecond / 10;
constexpr std::uint64_t kIdleNs = 10 * kSecond;
constexpr int kMostInFlight = 2;
constexpr std::uint32_t kMostThinning = 256;
constexpr std::uint64_t kBeforeACrashNs = 300 * kSecond;
// The analyst may first have to read a large program's symbols. But a trigger's snapshot should be
// on the disk within 2 s, on an overloaded machine too.
constexpr Duration kPatience = 2s;
constexpr Duration kPatienceOfATrigger = 1500ms;

// The analyst counts from the batch's end. The first batch has what the rings held before it.
void date(v1::History::Part& part, const v1::History::Part& facts) {
  auto earliest = static_cast<std::int64_t>(facts.start_ns() - facts.end_ns());
  for (const v1::History::Program& program : part.programs()) {
    for (const v1::History::Sample& sample : program.samples())
      earliest = std::min(earliest, sample.offset_ns());
  }
  v1::History::Part dated = facts;
  dated.mutable_programs()->Swap(part.mutable_programs());
  dated.set_start_ns(facts.end_ns() + static_cast<std::uint64_t>(earliest));
  for (v1::History::Program& program : *dated.mutable_programs()) {
    for (v1::History::Sample& sample : *program.mutable_samples())
      sample.set_offset_ns(sample.offset_ns() - earliest);
  }
  part = std::move(dated);
}

std::string own_boot_id() {
  v1::Host host;
  describe_host(host);
  return host.boot_id();
}

}  // namespace

LongHistory::LongHistory(Means means) : means_(std::move(means)), boot_id_(own_boot_id()) {
  means_.tracker.forgetting.listen([this](Mentions& needed) { harvest_.add_mentions(needed); });
  const std::int64_t offset = wall_clock_ns() - static_cast<std::int64_t>(means_.clock.now());
  ++in_flight_;
  (void)writer_.try_post([this, offset] {
    segments_.open();
    std::uint64_t end = 0;
    segments_.read(offset, INT64_MAX, [&](const v1::History::Part& part) {
      if (part.boot_id() == boot_id_) end = part.end_ns();
      return false;
    });
    to_loop_([this, end] {
      since_ns_ = end;
      is_open_ = true;
      on_written({});
    });
  });
}

void LongHistory::configure(const HistoryConfig& config) {
  if (config.frequency != config_.frequency || !config.enabled) harvest_.clear();
  if (!config_.enabled && timer_.pending()) since_ns_ = means_.clock.now();
  config_ = config;
  next_tidying_ns_ = 0;
  timer_.start(100ms, [this] { tick(); });
}

std::uint64_t LongHistory::period_ns() const {
  const std::vector<Group*> groups = means_.rings.groups(GroupKind::kSampling);
  return groups.empty() ? 0 : groups.front()->main().spec().attr.sample_period;
}

std::uint32_t LongHistory::step() const {
  const double ratio =
      static_cast<double>(kSecond) /
      static_cast<double>(std::max<std::uint64_t>(period_ns(), 1000) * config_.frequency);
  return static_cast<std::uint32_t>(std::max(std::lround(ratio), 1L)) * thinning_;
}

void LongHistory::gather() {
  if (!config_.enabled || !is_open_) return;
  if (batch_start_ns_ == 0) {
    batch_start_ns_ = means_.clock.now();
    next_close_ns_ = batch_start_ns_ + kBatchNs;
    pressure_.read(batch_start_ns_);
    means_.code.save_vdso(
        [this, send = to_loop_](const CodeHandle& code) { send([this, code] { vdso_ = code; }); });
  }
  harvest_.gather(means_.rings, step(), since_ns_);
}

// It comes again before half of a busy CPU's ring is overwritten.
void LongHistory::tick() {
  gather();
  const std::uint64_t now = means_.clock.now();
  if (config_.enabled && is_open_ && (now >= next_close_ns_ || harvest_.bytes() >= kBatchBytes))
    close_batch();
  if (now >= next_tidying_ns_) {
    next_tidying_ns_ = now + 60 * kSecond;
    // Modules come and go.
    if (config_.enabled)
      means_.code.save_kernel_symbols([this, send = to_loop_](const CodeHandle& code) {
        send([this, code] { kernel_ = code; });
      });
    (void)writer_.try_post([this, before = wall_clock_ns() - config_.max_age.count(),
                            rests = now > last_sent_ns_ + 60 * kSecond] {
      segments_.expire(before);
      if (rests) unwinding_.analyst().dismiss();
    });
  }
  Duration pause = config_.enabled ? 1s : 60s;
  for (const Group* group : means_.rings.groups(GroupKind::kSampling)) {
    const std::uint64_t held =
        group->records().data().size() / (group->main().spec().attr.sample_stack_user + 512);
    if (config_.enabled)
      pause = std::clamp<Duration>(Duration{held * period_ns() / 2}, 100ms, pause);
  }
  timer_.start(pause, [this] { tick(); });
}

// The dump rule is about the disk, and only names go there. [privacy] exclude applies as ever.
std::shared_ptr<SnapshotInput> LongHistory::make_input(Harvest::Batch batch,
                                                       const v1::ClockAnchor& clock) const {
  auto input = std::make_shared<SnapshotInput>();
  input->job.mutable_header()->mutable_trigger()->set_time_ns(clock.perf_ns());
  input->rest = std::move(batch.capture);
  const auto testimony = std::make_shared<Testimony>();
  testimony->runtime_records = std::move(batch.descriptions);
  input->testimony = testimony;
  input->privacy = means_.privacy;
  input->privacy.config.dump_anyway = Matcher::parse({"pid=*"}).value_or(Matcher{});
  input->losses = means_.losses.all();
  input->vdso = vdso_;
  input->kernel = kernel_;

  means_.tracker.drain();
  Mentions mentions;
  input->rest->add_mentions(mentions);
  const auto& known = means_.tracker.table().processes().by_pid;
  for (const auto& [tid, mention] : mentions) {
    if (const auto programs = known.find(mention.pid); programs != known.end())
      input->processes.by_pid.insert(*programs);
  }
  input->note_code();
  return input;
}

void LongHistory::forget_ended() {
  ProcessSet& processes = means_.tracker.table().processes();
  harvest_.descriptions().forget_ended(
      [&](std::int32_t pid) { return processes.running(pid) != nullptr; });
}

void LongHistory::close_batch() {
  v1::ClockAnchor clock;
  means_.clock.anchor(clock);
  const std::uint64_t now = clock.perf_ns();
  next_close_ns_ = now + kBatchNs;
  const bool is_idle =
      harvest_.samples() * step() * period_ns() < kLeastCpuNs && !harvest_.has_stall();
  if (is_idle && now < batch_start_ns_ + kIdleNs - kSecond && harvest_.bytes() < kBatchBytes)
    return;

  v1::History::Part facts;
  facts.set_boot_id(boot_id_);
  facts.set_wall_offset_ns(TimeUtil::TimestampToNanoseconds(clock.wall()) -
                           static_cast<std::int64_t>(now));
  facts.set_start_ns(std::exchange(batch_start_ns_, now));
  facts.set_end_ns(now);
  facts.set_weight(step());
  facts.set_period_ns(step() * period_ns());
  facts.set_thinned(thinning_ > 1 || harvest_.has_gap() || lost_a_batch_);
  for (const double percent : pressure_.read(now)) facts.add_pressure_percent(percent);
  const bool is_behind = in_flight_ > 0 || harvest_.bytes() >= Harvest::kMostBytes - kMiB;
  const bool was_whole = now >= facts.start_ns() + kBatchNs - kSecond;
  // A batch that a snapshot has cut short says nothing of the analyst's pace.
  if (is_behind && (was_whole || harvest_.bytes() >= kBatchBytes))
    thinning_ = std::min(2 * thinning_, kMostThinning);
  if (!is_behind && was_whole) thinning_ = std::max(thinning_ / 2, 1U);
  if (is_idle || in_flight_ >= kMostInFlight) {
    lost_a_batch_ |= !is_idle;
    harvest_.clear();
    return forget_ended();
  }
  auto batch = harvest_.take(clock);
  forget_ended();
  lost_a_batch_ = !batch;
  if (!batch) return;
  last_sent_ns_ = now;
  in_flight_ += static_cast<int>(
      writer_.try_post([this, facts, input = make_input(std::move(*batch), clock)]() mutable {
        const Result<> outcome = unwinding_.run(*input).and_then([&](v1::History::Part part) {
          date(part, facts);
          return segments_.append(part);
        });
        // The input shares regions and files with the table, so it is destroyed on the loop.
        to_loop_([this, outcome, input = std::move(input)] { on_written(outcome); });
      }));
}

void LongHistory::send_if_due() {
  if (in_flight_ >= kMostInFlight || !std::exchange(flush_is_due_, false)) return;
  if (!config_.enabled || !is_open_) return;
  gather();
  close_batch();
}

void LongHistory::on_written(const Result<>& outcome) {
  const std::string problem =
      outcome ? "" : "the long history is not being written: " + outcome.error().describe();
  if (!outcome && problem_.empty()) log::warn("{}", problem);
  problem_ = problem;
  lost_a_batch_ |= !outcome;
  --in_flight_;
  send_if_due();
  std::vector<Flushed> served;
  waiters_.remove_if([&](Waiter& waiter) {
    if (--waiter.batches != 0 && in_flight_ != 0) return false;
    served.push_back(std::move(waiter.go_on));
    return true;
  });
  for (const Flushed& go_on : served) go_on(true);
}

void LongHistory::flush(Duration patience, const Flushed& then) {
  flush_is_due_ = true;
  send_if_due();
  if (in_flight_ == 0) return then(true);
  const auto waiter = waiters_.emplace(waiters_.end(), means_.loop);
  waiter->go_on = then;
  waiter->batches = in_flight_ + static_cast<int>(flush_is_due_);
  waiter->patience.start(patience, [this, waiter] {
    const Flushed go_on = waiter->go_on;
    waiters_.erase(waiter);
    go_on(false);
  });
}

std::optional<PastWanted> LongHistory::wanted_by(const Job& job) const {
  const v1::Trigger& trigger = job.header().trigger();
  const v1::Selection& selection = job.header().selection();
  const v1::ClockAnchor& clock = job.rest->index().clock();
  PastWanted wanted;
  wanted.boot_id = boot_id_;
  wanted.wall_offset_ns =
      TimeUtil::TimestampToNanoseconds(clock.wall()) - static_cast<std::int64_t>(clock.perf_ns());
  std::uint64_t last = selection.last_ns();
  if (trigger.kind() == TriggerKind::kCrash || trigger.kind() == TriggerKind::kOom) {
    const Process* process =
        means_.tracker.table().processes().at(trigger.pid(), trigger.time_ns());
    if (process == nullptr) return std::nullopt;
    wanted.only = {process->pid, process->start_ns};
    last = std::min(kBeforeACrashNs, trigger.time_ns() - process->start_ns);
  }
  wanted.to_ns = static_cast<std::int64_t>(trigger.time_ns()) + wanted.wall_offset_ns;
  wanted.from_ns = last != 0 ? wanted.to_ns - static_cast<std::int64_t>(last) : 0;
  wanted.ends_early = selection.has_until();
  if (wanted.ends_early) wanted.to_ns = TimeUtil::TimestampToNanoseconds(selection.until());
  wanted.from_ns = std::min(wanted.from_ns, wanted.to_ns);
  wanted.cpus = {selection.cpus().begin(), selection.cpus().end()};
  wanted.match = job.order.choice.match;
  wanted.exclude = means_.privacy.config.exclude;
  bool lacks_some = false;
  for (const CopiedRing& ring : job.rest->index().rings()) {
    const GroupKind kind{ring.kind()};
    if (kind != GroupKind::kSampling && kind != GroupKind::kWaits) continue;
    const std::uint64_t since = complete_since(ring, job.rest->bytes(ring.records()));
    (kind == GroupKind::kSampling ? wanted.sampled_since : wanted.waited_since)[ring.cpu()] = since;
    lacks_some |= last != 0 && since + last > trigger.time_ns();
  }
  return lacks_some || wanted.ends_early ? std::optional{wanted} : std::nullopt;
}

// The rings may hold less than has yet to be written, so that is written first.
void LongHistory::testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) {
  const std::optional<PastWanted> wanted = wanted_by(summons.job);
  if (!wanted) return done();
  const Flushed read = [this, wanted = *wanted, testimony = std::move(testimony),
                        done](bool in_time) mutable {
    wanted.lacks_the_newest = !in_time && !wanted.ends_early;
    const bool posted = reader_.try_post([this, wanted, testimony, done] {
      to_loop_([testimony, done, past = make_excerpt(segments_, wanted)]() mutable {
        testimony->past = std::move(past);
        done();
      });
    });
    if (!posted) done();
  };
  flush(summons.job.triggered() ? kPatienceOfATrigger : kPatience, read);
}

void LongHistory::describe(v1::HistoryStatus& status) const {
  const Segments::Extent extent = segments_.extent();
  status.set_enabled(config_.enabled);
  if (extent.start_ns != 0)
    *status.mutable_since() = TimeUtil::NanosecondsToTimestamp(extent.start_ns);
  status.set_size_bytes(extent.bytes);
  if (config_.enabled && period_ns() != 0)
    status.set_frequency(static_cast<double>(kSecond) / static_cast<double>(step() * period_ns()));
}

}  // namespace itrace
