#include "daemon/triggers/seen_crashes.h"

#include <algorithm>
#include "daemon/privacy/stack_copy.h"

namespace itrace {
namespace {

// For how long further reports about a dying process count as the same crash, and how soon a
// handler must pass its signal on for that to be the same one. When in doubt, there are two
// snapshots.
constexpr std::uint64_t kSameFatalCrash = 120'000'000'000;
constexpr std::uint64_t kSameHandledCrash = 1'000'000'000;
constexpr std::size_t kMaxSeen = 256;

std::uint64_t ip_of(const Incident& incident) {
  return ThreadState{incident.registers_abi, bytes_of(incident.registers), {}}.ip();
}

}  // namespace

SeenCrashes::SeenCrashes(State& state) {
  state.saving.listen([this](state::Recorder& saved) {
    saved.mutable_seen_crashes()->Add(seen_.begin(), seen_.end());
  });
}

void SeenCrashes::restore(const state::Recorder& saved) {
  seen_.assign(saved.seen_crashes().begin(), saved.seen_crashes().end());
}

bool SeenCrashes::is_repeat(const Incident& incident, std::int32_t pid, const Process* process) {
  const auto seen = std::find_if(seen_.begin(), seen_.end(), [&](const state::SeenCrash& other) {
    return other.pid() == pid && incident.time_ns < other.until_ns() &&
           other.process_start_ns() == (process != nullptr ? process->start_ns : 0);
  });
  if (seen == seen_.end()) return false;
  if (seen->survivable_signal() == 0) return true;
  // A handler passes a fault on by raising it, by returning to the instruction, by reporting it, or
  // by exiting.
  const std::uint64_t ip = ip_of(incident);
  const bool passed_on =
      !incident.handled && incident.signal == seen->survivable_signal() &&
      (incident.signal_code <= 0 || incident.exit_status || seen->ip() == 0 || seen->ip() == ip);
  if (!passed_on) {
    seen_.erase(seen);
  } else if (incident.danger == Incident::Danger::kFatal) {
    seen->clear_survivable_signal();
    seen->set_until_ns(incident.time_ns + kSameFatalCrash);
  }
  return passed_on;
}

void SeenCrashes::note(const Incident& incident, std::int32_t pid, const Process* process) {
  if (seen_.size() >= kMaxSeen) seen_.pop_front();
  const bool fatal = incident.danger == Incident::Danger::kFatal;
  state::SeenCrash& seen = seen_.emplace_back();
  seen.set_pid(pid);
  seen.set_process_start_ns(process != nullptr ? process->start_ns : 0);
  seen.set_until_ns(incident.time_ns + (fatal ? kSameFatalCrash : kSameHandledCrash));
  if (!fatal) seen.set_survivable_signal(incident.signal != 0 ? incident.signal : -1);
  seen.set_ip(ip_of(incident));
}

}  // namespace itrace
