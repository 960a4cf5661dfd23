#include "daemon/process/inspector.h"

#include <algorithm>

namespace itrace {
namespace {

using namespace std::chrono_literals;

// The first look may catch an exec half done, with no command line yet, and a storm skips it.
constexpr auto kSecondLook = 30ms;
constexpr std::size_t kMaxYoung = 16384;

// For each process to be read from /proc: a thread to read it through, and what will be filled in.
using Errands = std::vector<std::pair<std::int32_t, state::Identity>>;

Errands errands_for(ProcessSet& processes, const std::vector<std::int32_t>& pids) {
  Errands errands;
  for (const std::int32_t pid : pids) {
    const Process* process = processes.running(pid);
    if (process == nullptr || !process->newest_region) continue;  // A kernel thread never changes.
    state::Identity& identity =
        errands.emplace_back(process->living_tid(), state::Identity{}).second;
    identity.set_pid(pid);
    identity.set_time_ns(process->start_ns);
  }
  return errands;
}

bool is_news(const state::Identity& read, const Process& process) {
  return read.has_command_line() || (read.has_uid() && process.uid != read.uid()) ||
         (read.has_namespace_pid() && process.namespace_pid != read.namespace_pid()) ||
         (read.has_cgroup() && (!process.cgroup || *process.cgroup != read.cgroup())) ||
         (read.has_guessed_dumpable() &&
          Dumpable{read.guessed_dumpable()} != process.guessed_dumps.at(UINT64_MAX - 1));
}

}  // namespace

Inspector::Inspector(Loop& loop, RingClock& clock, const Proc& proc, Tracker& tracker)
    : clock_(clock),
      proc_(proc),
      tracker_(tracker),
      journal_(tracker.journal()),
      young_timer_(loop),
      rescan_timer_(loop),
      inbox_(loop) {
  tracker.started.listen([this](const std::vector<std::int32_t>& pids) { on_started(pids); });
  tracker.missed.listen([this](std::uint64_t since_ns) { rescan(since_ns); });
}

void Inspector::on_started(const std::vector<std::int32_t>& pids) {
  if (!tracker_.in_storm()) inspect(pids);
  const auto due = std::chrono::steady_clock::now() + kSecondLook;
  for (const std::int32_t pid : pids) {
    const Process* process = journal_.processes().running(pid);
    if (process != nullptr && young_.size() < kMaxYoung)
      young_.push_back({pid, process->start_ns, due});
  }
  if (!young_.empty() && !young_timer_.pending())
    young_timer_.start(kSecondLook, [this] { inspect_survivors(); });
}

void Inspector::identify_if_current(std::vector<state::Identity> identities) {
  // A fork is reported before its pid is of any use, so by now the sideband tells of it.
  if (!awaiting_first_scan_) tracker_.drain();
  for (state::Identity& identity : identities) {
    const Process* process = journal_.processes().at(identity.pid(), identity.time_ns());
    if (process == journal_.processes().at(identity.pid(), UINT64_MAX) && process != nullptr &&
        is_news(identity, *process)) {
      // If it may be dumped now, that says nothing of the time before.
      identity.set_time_ns(process->end_ns != 0 ? process->end_ns : clock_.now());
      journal_.identify(std::move(identity));
    }
  }
  tracker_.pod_finder().look_for_unknown();
}

void Inspector::refresh(const std::vector<std::int32_t>& pids, Task done) {
  const Errands errands = errands_for(journal_.processes(), pids);
  const bool posted =
      !errands.empty() && quick_.try_post([this, send = inbox_.sender(), errands, done] {
        std::vector<state::Identity> identities;
        for (auto [tid, identity] : errands) {
          if (proc_.read_status(tid, identity)) proc_.read_cgroup(tid, identity);
          identities.push_back(std::move(identity));
        }
        send([this, identities = std::move(identities), done] {
          identify_if_current(identities);
          done();
        });
      });
  if (!posted) done();
}

void Inspector::inspect(const std::vector<std::int32_t>& pids) {
  refresh(pids, [] {});
  fetch_command_lines(pids);
}

void Inspector::fetch_command_lines(std::vector<std::int32_t> pids) {
  std::erase_if(pids, [this](std::int32_t pid) {
    const Process* process = journal_.processes().running(pid);
    return process == nullptr || process->command_line;
  });
  const Errands errands = errands_for(journal_.processes(), pids);
  if (errands.empty()) return;
  (void)command_lines_.try_post([this, send = inbox_.sender(), errands] {
    for (auto [tid, identity] : errands) {
      proc_.read_command_line(tid, identity);
      if (!identity.has_command_line()) continue;
      send([this, read = std::move(identity)] { identify_if_current({read}); });
    }
  });
}

void Inspector::inspect_survivors() {
  if (!tracker_.is_polling()) tracker_.drain();
  std::vector<std::int32_t> pids;
  for (const auto now = std::chrono::steady_clock::now();
       !young_.empty() && young_.front().due <= now; young_.pop_front()) {
    const Process* process = journal_.processes().running(young_.front().pid);
    if (process != nullptr && process->start_ns == young_.front().start_ns)
      pids.push_back(process->pid);
  }
  inspect(pids);
  if (!young_.empty()) young_timer_.start(kSecondLook, [this] { inspect_survivors(); });
}

void Inspector::rescan(std::uint64_t since_ns) {
  rescan_since_ = std::min(since_ns, rescan_since_.value_or(UINT64_MAX));
  if (!scanning_ && !rescan_timer_.pending()) start_scan();
}

void Inspector::start_scan() {
  if (!rescan_since_) return;
  state::Scan scan;
  scan.set_began_ns(clock_.now());
  scan.set_missed_since_ns(*rescan_since_);
  scanning_ = slow_.try_post([this, send = inbox_.sender(), scan] {
    if (const auto root = perf_cgroup_root()) {
      proc_.scan_cgroups(*root, [&](std::uint64_t id, const std::string& path) {
        state::Change change;
        change.mutable_cgroup()->set_id(id);
        change.mutable_cgroup()->set_path(path);
        send([this, change]() mutable { journal_.commit(change); });
      });
    }
    proc_.scan_processes(scan, [&](state::Scan part) {
      state::Change change;
      *change.mutable_scan() = std::move(part);
      send([this, change = std::move(change)]() mutable { on_scanned(change); });
    });
  });
  if (scanning_) {
    rescan_since_.reset();
  } else {
    rescan_timer_.start(1s, [this] { start_scan(); });
  }
}

void Inspector::on_scanned(state::Change& change) {
  // The table has to know of whatever happened during the scan. The very first one comes before
  // all sideband instead, so that a fork finds its parent.
  if (!awaiting_first_scan_) tracker_.drain();
  journal_.commit(change);
  tracker_.follow_up(true);
  std::vector<std::int32_t> pids;
  for (const state::Process& process : change.scan().processes())
    pids.push_back(process.identity().pid());
  fetch_command_lines(pids);
  if (!change.scan().last()) return;
  scanning_ = false;
  // Scans take a twentieth of the time at most, however often records are lost.
  const Duration took{clock_.now() - change.scan().began_ns()};
  rescan_timer_.start(std::min<Duration>(20 * took, 1min), [this] { start_scan(); });
}

void Inspector::await_scan() {
  awaiting_first_scan_ = journal_.processes().by_pid.empty();
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (scanning_ && inbox_.wait_and_run(deadline)) continue;
  awaiting_first_scan_ = false;
}

}  // namespace itrace
