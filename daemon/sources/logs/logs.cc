#include "daemon/sources/logs/logs.h"

#include <fmt/core.h>
#include <sys/klog.h>
#include <systemd/sd-journal.h>

#include <algorithm>

#include "daemon/loop/errands.h"
#include "daemon/sources/logs/oom_report.h"
#include "lib/base/process_stat.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

// For the kernel to finish its report.
constexpr Duration kSettling = 50ms;
// After the crash, for a journald that is starved or flooded.
constexpr Duration kLongestBacklog = 1500ms;
constexpr Duration kPatience = 2s;
constexpr Duration kOldestLine = 60s;
constexpr std::size_t kMaxLines = 10;
constexpr std::size_t kLongestLine = 500;

bool has_journal() { return ::access("/run/systemd/journal/socket", F_OK) == 0; }

// A line wakes journald as it is written, so once that sleeps it has stored all that came before.
// Asking it to synchronize would tell too, but its loggers would then wait for the disk.
void await_journald(const Proc& proc, Duration patience) {
  const auto until = std::chrono::steady_clock::now() + patience;
  std::unordered_set<std::int32_t> pids;
  proc.read_members("/system.slice/systemd-journald.service", pids);
  while (!std::ranges::all_of(pids, is_idle) && std::chrono::steady_clock::now() < until)
    std::this_thread::sleep_for(5ms);
}

// Oldest first. The pid is the one that the kernel gave journald with each line.
std::vector<std::string> last_lines(std::int32_t pid, std::int64_t since_ns,
                                    std::int64_t until_ns) {
  constexpr std::string_view kField = "MESSAGE=";
  std::vector<std::string> lines;
  sd_journal* journal = nullptr;
  if (::sd_journal_open(&journal, SD_JOURNAL_LOCAL_ONLY) < 0) return lines;
  const std::unique_ptr<sd_journal, decltype(&::sd_journal_close)> owner{journal,
                                                                         &::sd_journal_close};
  ::sd_journal_add_match(journal, fmt::format("_PID={}", pid).c_str(), 0);
  ::sd_journal_seek_realtime_usec(journal, static_cast<std::uint64_t>(until_ns / 1000));
  while (lines.size() < kMaxLines && ::sd_journal_previous(journal) > 0) {
    std::uint64_t microseconds = 0;
    const void* data = nullptr;
    std::size_t size = 0;
    ::sd_journal_get_realtime_usec(journal, &microseconds);
    if (static_cast<std::int64_t>(microseconds) < since_ns / 1000) break;
    if (::sd_journal_get_data(journal, "MESSAGE", &data, &size) < 0) continue;
    const std::string_view field{static_cast<const char*>(data), size};
    lines.insert(lines.begin(), valid_utf8(field.substr(kField.size(), kLongestLine)));
  }
  return lines;
}

std::string kernel_log() {
  constexpr int kReadAll = 3;
  constexpr int kMostBytes = 4 << 20;
  std::string text(kMostBytes, '\0');
  text.resize(static_cast<std::size_t>(std::max(::klogctl(kReadAll, text.data(), kMostBytes), 0)));
  return text;
}

class LogsWitness final : public Witness {
 public:
  LogsWitness(Loop& loop, RingClock& clock, const Proc& proc, Tracker& tracker)
      : clock_(clock), proc_(proc), tracker_(tracker), errands_(loop, "itraced-logs", kPatience) {}

  void testify(const Summons& summons, std::shared_ptr<Testimony> testimony, Task done) override {
    const v1::Trigger& trigger = summons.trigger;
    const bool oom = trigger.kind() == TriggerKind::kOom;
    const Process* process = tracker_.table().processes().at(trigger.pid(), trigger.time_ns());
    if (!oom && (trigger.kind() != TriggerKind::kCrash || !has_journal())) return done();
    const std::int64_t then = clock_.to_wall(trigger.time_ns());
    std::int64_t since = process != nullptr ? then - kOldestLine.count() : then;
    if (process != nullptr && process->born_ns != 0)
      since = std::max(since, clock_.to_wall(process->born_ns));

    errands_.run(
        [=, &proc = proc_, pid = trigger.pid(), tid = trigger.tid()] {
          const auto rest_of = [&](Duration time) {
            return std::min(time, time - Duration{wall_clock_ns() - then});
          };
          std::this_thread::sleep_for(rest_of(kSettling));
          Findings found;
          if (oom) found.oom = read_oom_report(kernel_log(), pid, tid);
          if (!has_journal()) return found;
          await_journald(proc, rest_of(kLongestBacklog));
          found.lines = last_lines(pid, since, then + kPatience.count());
          return found;
        },
        [testimony = std::move(testimony),
         done = std::move(done)](const std::optional<Findings>& found) {
          if (found)
            testimony->details.mutable_log()->Add(found->lines.begin(), found->lines.end());
          if (found && found->oom) *testimony->trigger.mutable_out_of_memory() = *found->oom;
          done();
        });
  }

 private:
  struct Findings {
    std::vector<std::string> lines;
    std::optional<v1::OutOfMemory> oom;
  };

  RingClock& clock_;
  const Proc& proc_;
  Tracker& tracker_;
  Errands<Findings> errands_;
};

}  // namespace

std::shared_ptr<Witness> make_logs_witness(Loop& loop, RingClock& clock, const Proc& proc,
                                           Tracker& tracker) {
  return std::make_shared<LogsWitness>(loop, clock, proc, tracker);
}

}  // namespace itrace
