#include "daemon/sources/threads/threads.h"

#include <algorithm>
#include <bit>
#include <list>

#include "daemon/sources/source.h"
#include "daemon/sources/threads/last_words.h"
#include "daemon/sources/threads/recent_samples.h"
#include "lib/snapshot/kinds.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kAllRings = 16 * kMiB;
// Records come before the notice, by as long as the copying took.
constexpr std::uint64_t kEarliestNs = 100'000'000;
constexpr std::uint64_t kLatestNs = 2'000'000'000;
// Each thread reports when it has had a CPU to die on. One that cannot be woken never does.
constexpr auto kPoll = 4ms;
constexpr auto kPatience = 500ms;

class ThreadRings final : public RingKind {
 public:
  GroupKind kind() const override { return GroupKind::kThreads; }
  Result<Wish> wish(const Circumstances& given) const override {
    if (!given.abilities.bpf_notices) return Wish{};
    const std::uint64_t share = std::bit_floor(kAllRings / given.cpus.present.size());
    return Wish{
        given.cpus.present,
        {{.bytes = std::clamp(share, kMiB, 4 * kMiB), .smallest = 64 * kKiB, .modest = kMiB}}};
  }
  void specify(const Circumstances& /*given*/, std::span<const RingDemand> granted,
               Layout::Part& part) const override {
    part.spec = {bpf_history_spec(granted[0].bytes)};
  }
};

class ThreadsWitness final : public Witness {
 public:
  ThreadsWitness(Loop& loop, RingSet& rings) : rings_(rings), timer_(loop) {}

  void testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) override {
    const v1::Trigger& trigger = summons.trigger;
    if (trigger.kind() != TriggerKind::kCrash && trigger.kind() != TriggerKind::kOom) return done();
    hearings_.push_back({trigger,
                         {},
                         {},
                         std::chrono::steady_clock::now() + kPatience,
                         std::move(testimony),
                         std::move(done)});
    poll();
  }

 private:
  struct Hearing {
    // Those of the process that left a record nearest to the trigger, since a pid can be used
    // again.
    LastWords* words() {
      const auto nearest =
          std::min_element(by_birth.begin(), by_birth.end(), [](const auto& a, const auto& b) {
            return a.second.distance_ns() < b.second.distance_ns();
          });
      return nearest != by_birth.end() && nearest->second.distance_ns() < kEarliestNs
                 ? &nearest->second
                 : nullptr;
    }

    v1::Trigger trigger;
    std::map<std::uint64_t, LastWords> by_birth;
    std::map<std::uint64_t, std::uint64_t> heads;  // How far each ring has been read, by its event.
    std::chrono::steady_clock::time_point deadline;
    std::shared_ptr<Testimony> testimony;
    Task done;
  };

  static void read(const PerfEvent& event, Hearing& hearing) {
    const std::uint64_t head = event.head();
    const std::uint64_t fresh = std::exchange(hearing.heads[event.id()], head) - head;
    const std::uint64_t time_ns = hearing.trigger.time_ns();
    take_recent_samples(
        event, {head, fresh, time_ns - std::min(time_ns, kEarliestNs)},
        [&](const Origin& origin, Bytes raw) {
          return origin.time <= time_ns + kLatestNs &&
                 load<runtime_head>(raw, 0).pid == hearing.trigger.pid();
        },
        [&](const Origin& origin, Bytes raw) {
          hearing.by_birth.try_emplace(load<runtime_head>(raw, 0).birth, hearing.trigger)
              .first->second.add(origin.time, raw);
        });
  }

  void poll() {
    std::list<Hearing> ended;
    for (auto next = hearings_.begin(); next != hearings_.end();) {
      const auto hearing = next++;
      for (const Group* group : rings_.groups(GroupKind::kThreads)) read(group->main(), *hearing);
      const LastWords* words = hearing->words();
      if (words == nullptr || !words->awaits_threads() ||
          std::chrono::steady_clock::now() > hearing->deadline)
        ended.splice(ended.end(), hearings_, hearing);
    }
    if (!hearings_.empty()) timer_.start(kPoll, [this] { poll(); });
    for (Hearing& hearing : ended) {
      if (LastWords* words = hearing.words()) words->tell(*hearing.testimony);
      hearing.done();
    }
  }

  RingSet& rings_;
  Timer timer_;
  std::list<Hearing> hearings_;
};

}  // namespace

const RingKind& thread_rings() {
  static const ThreadRings instance;
  return instance;
}

std::shared_ptr<Witness> make_threads_witness(Loop& loop, RingSet& rings) {
  return std::make_shared<ThreadsWitness>(loop, rings);
}

}  // namespace itrace
