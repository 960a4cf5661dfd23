#include "daemon/sources/threads/late_waits.h"

#include "daemon/sources/threads/recent_samples.h"
#include "daemon/sources/waits/records.h"

namespace itrace {
namespace {

// About a thousand stacks.
constexpr std::size_t kMostBytes = 8 * kMiB;

// The ring's other records are those of runtime_records.h.
bool is_about_a_wait(Bytes raw) { return load<wait_head>(raw, 0).version == kWaitVersion; }

}  // namespace

void add_late_waits(const RingSet& rings, const Capture& copy, Testimony& testimony) {
  std::size_t bytes = 0;
  for (const state::Capture::Ring& ring : copy.index().rings()) {
    if (GroupKind{ring.kind()} != GroupKind::kWaits) continue;
    const Group* group = rings.find(GroupKind::kWaits, static_cast<int>(ring.cpu()));
    if (group == nullptr) continue;
    std::uint64_t left_out = 0;
    const auto wanted = [&](const Origin& origin, Bytes raw) {
      const auto head = load<wait_head>(raw, 0);
      const bool began_in_time = head.now_ns - head.left_ns >= origin.time - ring.end_ns();
      if (is_about_a_wait(raw) && (head.kind != kWaitSleeper || !began_in_time)) return false;
      bytes += raw.size();
      left_out += bytes > kMostBytes ? 1 : 0;
      return bytes <= kMostBytes;
    };
    const auto take = [&](const Origin& origin, Bytes raw) {
      if (!is_about_a_wait(raw)) {
        testimony.runtime_records.emplace_back(text_of(raw));
      } else if (auto record = WaitRecord::read(raw, origin.time, origin.cpu)) {
        testimony.waiting.push_back(std::move(record->waiting));
      }
    };
    const PerfEvent& event = group->records();
    take_recent_samples(event, {.head = event.head(), .since_ns = ring.end_ns() + 1}, wanted, take);
    if (left_out != 0) {
      testimony.losses.push_back(
          make_loss({name_of(GroupKind::kWaits), group->cpu(), LossReason::kTableFull,
                     "too many waits ended while the snapshot was taken, and some lack stacks"},
                    ring.end_ns(), ring.end_ns(), left_out));
    }
  }
}

}  // namespace itrace
