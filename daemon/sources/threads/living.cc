#include "daemon/sources/threads/living.h"

#include "daemon/capture/jobs.h"
#include "daemon/loop/errands.h"
#include "daemon/rings/losses.h"
#include "daemon/sources/threads/late_waits.h"
#include "daemon/sources/threads/owners.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Duration kLongestSearch = 500ms;
constexpr Duration kSearchPatience = 2s;
constexpr std::size_t kMostThreads = 8192;
constexpr std::size_t kMostThreadsOfOne = 2048;
// Beyond it, stacks are short.
constexpr std::size_t kStackBytes = 16 * kMiB;
constexpr std::size_t kShortStack = 2 * kKiB;
constexpr std::size_t kRuntimeBytes = 16 * kMiB;

struct Findings {
  std::vector<WaitRecord> threads;
  std::vector<std::string> runtime_records;
  std::uint64_t left_out = 0;
  std::string failure;
};

// On the worker.
class Search {
 public:
  // `offset` leads from BPF's clock to the rings'.
  Search(const WaitWatch& watch, std::uint64_t offset, bool runtimes)
      : watch_(watch), offset_(offset) {
    if (runtimes)
      take_runtime_ = [this](Bytes raw) {
        runtime_bytes_ += raw.size();
        if (runtime_bytes_ <= kRuntimeBytes) found_.runtime_records.emplace_back(text_of(raw));
      };
  }

  void read(const std::vector<std::int32_t>& pids, bool others) {
    const auto serial = static_cast<std::uint64_t>(Clock::now().time_since_epoch().count());
    const std::size_t first = found_.threads.size();
    const Result<> read = watch_.read_threads(
        serial, pids, others, [this](Bytes raw) { return take(raw); }, take_runtime_);
    if (!read) found_.failure = read.error().describe();
    find_owners(watch_, std::span{found_.threads}.subspan(first), deadline_);
  }
  Findings finish() { return std::move(found_); }

 private:
  bool take(Bytes raw) {
    auto record = WaitRecord::read(raw, load<wait_head>(raw, 0).now_ns + offset_, 0);
    if (!record || found_.threads.size() >= kMostThreads ||
        ++counts_[record->waiting.origin.pid] > kMostThreadsOfOne) {
      ++found_.left_out;
    } else {
      std::string& stack = record->waiting.thread.stack;
      if (stack_bytes_ > kStackBytes) stack = stack.substr(0, kShortStack);
      stack_bytes_ += stack.size();
      found_.threads.push_back(std::move(*record));
    }
    if (Clock::now() < deadline_) return true;
    found_.failure = "there was no time to read them all";
    return false;
  }

  const WaitWatch& watch_;
  std::uint64_t offset_;
  Clock::time_point deadline_ = Clock::now() + kLongestSearch;
  std::map<std::int32_t, std::size_t> counts_;
  std::size_t stack_bytes_ = 0;
  std::size_t runtime_bytes_ = 0;
  std::function<void(Bytes)> take_runtime_;
  Findings found_;
};

class LivingWitness final : public Witness {
 public:
  LivingWitness(Loop& loop, RingClock& clock, const RingSet& rings, const Result<WaitWatch>& watch)
      : clock_(clock),
        rings_(rings),
        watch_(watch),
        errands_(loop, "itraced-threads", kSearchPatience) {}

  void testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) override {
    if (!watch_ || rings_.paused() || (summons.pids.empty() && !summons.all_others)) return done();
    const std::uint64_t now = clock_.now();
    const std::uint64_t offset =
        now - static_cast<std::uint64_t>(Clock::now().time_since_epoch().count());
    errands_.run(
        [&watch = *watch_, offset, pids = summons.pids, others = summons.all_others,
         first = summons.trigger.pid(),
         runtimes = rings_.layout().parts.contains(GroupKind::kRuntimes)]() mutable {
          Search search{watch, offset, runtimes};
          // The trigger's process must not be crowded out.
          if (first != 0 && (others || pids.size() > 1)) {
            search.read({first}, false);
            others ? pids.push_back(first) : static_cast<void>(std::erase(pids, first));
          }
          search.read(pids, others);
          return search.finish();
        },
        [this, now, copy = summons.job.rest, testimony = std::move(testimony),
         done = std::move(done)](std::optional<Findings> found) {
          if (!found) found = Findings{{}, {}, 0, "the kernel did not give them in time"};
          add_late_waits(rings_, *copy, *testimony);
          for (WaitRecord& record : found->threads)
            testimony->waiting.push_back(std::move(record.waiting));
          std::move(found->runtime_records.begin(), found->runtime_records.end(),
                    std::back_inserter(testimony->runtime_records));
          if (found->left_out != 0 || !found->failure.empty()) {
            const std::string why = found->failure.empty() ? "there were too many" : found->failure;
            testimony->losses.push_back(make_loss(
                {"threads", {}, LossReason::kTableFull, "some threads were not looked at: " + why},
                now, now, found->left_out));
          }
          done();
        });
  }

 private:
  RingClock& clock_;
  const RingSet& rings_;
  const Result<WaitWatch>& watch_;
  Errands<Findings> errands_;
};

}  // namespace

std::shared_ptr<Witness> make_living_witness(Loop& loop, RingClock& clock, const RingSet& rings,
                                             const Result<WaitWatch>& watch) {
  return std::make_shared<LivingWitness>(loop, clock, rings, watch);
}

}  // namespace itrace
