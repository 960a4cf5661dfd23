#include "daemon/process/tracker.h"

#include <malloc.h>

#include <algorithm>

#include "daemon/capture/losses.h"
#include "daemon/capture/ring.h"
#include "daemon/process/dump_reports.h"
#include "daemon/process/proc.h"
#include "lib/base/log.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

// A program that has just started is looked at quickly, before it can exit and be deleted. In a
// storm, larger batches cost less.
constexpr auto kQuickPoll = 5ms;
constexpr auto kStormPoll = 25ms;
constexpr int kQuickRounds = 20;
// The first look may catch an exec half done, with no command line yet, and a storm skips it.
constexpr auto kSecondLook = 30ms;
constexpr std::size_t kMaxYoung = 16384;
constexpr std::uint64_t kSmallestJournal = 8 * kMiB;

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

Tracker::Tracker(Loop& loop, PerfClock& clock, RingSet& rings, LossLog& losses, CodeCache& code,
                 Ledger journal, Hooks hooks)
    : loop_(loop),
      clock_(clock),
      rings_(rings),
      losses_(losses),
      code_(code),
      journal_(journal),
      hooks_(std::move(hooks)),
      table_([&code](SavedCode saved) { return code.restore(std::move(saved)); }),
      poll_timer_(loop),
      young_timer_(loop),
      rescan_timer_(loop),
      retry_timer_(loop),
      crowded_timer_(loop) {}

bool Tracker::replay() {
  if (journal_.size() == 0) return false;
  state::Change change;
  const auto read = journal_.read([&](std::string_view entry) {
    if (!change.ParseFromArray(entry.data(), static_cast<int>(entry.size()))) return;
    table_.apply(change);
    for (const auto& [id, tail] : change.tails()) tails_[id] = tail;
  });
  if (!read) log::warn("{}", read.error().describe());
  // The last daemon may have died between journalling a batch and releasing it.
  for (const Group* group : rings_.groups(GroupKind::kSideband)) {
    const PerfEvent& event = group->main();
    event.set_tail(std::max(event.tail(), tails_[event.id()]));
  }
  save(table_.finish_replay(), true);
  return read.has_value();
}

void Tracker::drain() {
  // Read first and applied last, so that the table knows the program that each is about.
  DumpReports dumps = DumpReports::peek(rings_.groups(GroupKind::kDumps));
  const bool changed = drain_sideband();
  for (state::Identity& user : dumps.users_of_heirs(table_.processes())) identify(std::move(user));
  for (state::Identity& report : dumps.reports) identify(std::move(report));
  for (const auto& [event, tail] : dumps.tails) event->set_tail(tail);
  if (dumps.refused_since_ns) {
    losses_.add(
        make_loss({std::string{kDumpWatch},
                   {},
                   "lost_records",
                   "which processes could be dumped is unknown, so no stack memory is saved"},
                  *dumps.refused_since_ns, clock_.now()));
  }
  if (changed) follow_up(false);
}

// False if there was nothing.
bool Tracker::drain_sideband() {
  struct Entry {
    std::uint64_t time;
    std::size_t offset;
  };
  const std::vector<Group*> groups = rings_.groups(GroupKind::kSideband);
  std::vector<Entry> entries;
  std::vector<std::uint64_t> tails;
  for (const Group* group : groups) tails.push_back(group->main().tail());
  unsorted_.clear();
  // While one CPU's ring is read, another's may get a record that an already collected one depends
  // on, such as the fork before an exec. A second pass picks up everything that is as old.
  std::uint64_t newest = 0;
  for (const bool first_pass : {true, false}) {
    for (std::size_t i = 0; i < groups.size(); ++i) {
      const PerfEvent& event = groups[i]->main();
      std::size_t offset = unsorted_.size();
      read_forward(event.data(), tails[i], event.head(), unsorted_);
      if (offset == unsorted_.size()) continue;
      std::uint64_t& previous = last_record_ns_[groups[i]->cpu()];
      bool later = false;
      for_each_record(bytes_of(unsorted_).subspan(offset), [&](Bytes record) {
        const std::uint64_t time = origin_of(record).time;
        if (first_pass) newest = std::max(newest, time);
        if (later = later || time > newest; later) return;
        if (header_of(record).type == PERF_RECORD_LOST) note_lost(*groups[i], record, previous);
        previous = time;
        entries.push_back({time, offset});
        offset += record.size();
        tails[i] += record.size();
      });
      busy_.insert(event.id());
    }
    if (entries.empty()) return false;
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Entry& a, const Entry& b) { return a.time < b.time; });
  std::string& sorted = *batch_.mutable_records();
  sorted.clear();
  for (const Entry& entry : entries) {
    sorted.append(unsorted_, entry.offset,
                  header_of(bytes_of(unsorted_).subspan(entry.offset)).size);
  }
  batch_.clear_tails();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const PerfEvent& event = groups[i]->main();
    if (tails[i] != event.tail()) (*batch_.mutable_tails())[event.id()] = tails[i];
  }
  records_seen_ += entries.size();
  // Journalled first, so that a daemon that dies here loses nothing.
  commit(batch_);
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i]->main().set_tail(tails[i]);
  return true;
}

void Tracker::note_lost(const Group& group, Bytes record, std::uint64_t since_ns) {
  const std::uint64_t count = body_of<LostBody>(record).count;
  since_ns = std::max(since_ns, group.opened_ns());
  records_lost_ += count;
  losses_.add(make_loss({"sideband", group.cpu(), "lost_records",
                         "its ring overflowed, so processes that came and went then are unknown"},
                        since_ns, origin_of(record).time, count));
  rescan(since_ns);
}

void Tracker::wake() {
  if (poll_timer_.pending()) return drain();
  poll(0);
}

void Tracker::poll(int round) {
  storm_ = round >= kQuickRounds;
  drain();
  // One more round after a doorbell comes back on finds whatever it missed.
  const bool again = round == 0 || !busy_.empty() || !silenced_.empty();
  for (const Group* group : rings_.groups(GroupKind::kSideband)) {
    const bool busy = busy_.contains(group->main().id());
    const PerfEvent* doorbell = group->find(EventRole::kDoorbell);
    if (doorbell != nullptr && busy != silenced_.contains(group->main().id()))
      doorbell->discard_output(busy);
  }
  silenced_ = std::exchange(busy_, {});
  storm_ = storm_ && again;
  if (!again) return;
  poll_timer_.start(storm_ ? kStormPoll : kQuickPoll,
                    [this, round] { poll(std::min(round + 1, kQuickRounds)); });
}

void Tracker::commit(state::Change& change) {
  change.set_rules(ProcessTable::kRules);
  record(change);
  table_.apply(change);
}

void Tracker::record(const state::Change& change) {
  if (journal_broken_) return;
  change.SerializeToString(&entry_);
  if (const auto written = journal_.append(entry_); !written) {
    // Half a journal would mislead the next daemon. With none, it scans /proc.
    log::warn("the process table will not survive a restart: {}", written.error().describe());
    journal_broken_ = true;
    (void)journal_.rewrite([](const Ledger::Add&) {});
  }
}

void Tracker::write_checkpoint() {
  const auto written = journal_.rewrite([this](const Ledger::Add& add) {
    table_.checkpoint([&](const state::Change& change) {
      change.SerializeToString(&entry_);
      add(entry_);
    });
  });
  journal_broken_ = !written;
  checkpoint_bytes_ = journal_.size();
}

void Tracker::follow_up(bool from_scan) {
  ProcessTable::News news = table_.take_news();
  save(news.unsaved, from_scan);

  std::sort(news.started.begin(), news.started.end());
  news.started.erase(std::unique(news.started.begin(), news.started.end()), news.started.end());
  std::erase_if(news.started,
                [this](std::int32_t pid) { return table_.processes().running(pid) == nullptr; });
  if (!storm_) inspect(news.started);
  const auto due = std::chrono::steady_clock::now() + kSecondLook;
  for (const std::int32_t pid : news.started) {
    if (young_.size() < kMaxYoung)
      young_.push_back({pid, table_.processes().running(pid)->start_ns, due});
  }
  if (!young_.empty() && !young_timer_.pending()) {
    young_timer_.start(kSecondLook, [this] { inspect_survivors(); });
  }

  if (news.evicted != 0) {
    const std::uint64_t now = clock_.now();
    losses_.add(make_loss({"sideband",
                           {},
                           "table_full",
                           "the process table was full, and forgot old processes or mappings"},
                          now, now, news.evicted));
  }
  if (news.wants_scan && !from_scan) rescan(clock_.now());
  if (table_.needs_sweep() ||
      (table_.wants_sweep() && std::chrono::steady_clock::now() >= next_sweep_))
    sweep();
}

void Tracker::sweep() {
  constexpr std::uint64_t kNoticeDelay = 500'000'000;  // A trigger may yet ask about the newest.
  const auto began = std::chrono::steady_clock::now();
  Mentions mentions;
  for (const Group* group : rings_.groups()) {
    if (is_source(group->kind())) add_mentions(*group, mentions);
  }
  hooks_.add_mentions(mentions);
  hooks_.forgetting();
  table_.sweep(mentions, clock_.now() - kNoticeDelay);
  // It reads every ring, so on a large machine it must not run at each chance.
  next_sweep_ = began + 20 * (std::chrono::steady_clock::now() - began);
  if (journal_broken_ || journal_.size() > std::max(kSmallestJournal, 3 * checkpoint_bytes_))
    write_checkpoint();
}

void Tracker::tidy() {
  drain();
  if (const std::uint64_t gone = code_.vanished_copies();
      std::exchange(vanished_copies_, gone) != gone) {
    retry_saving();
  }
  // Renames and facts fill the journal without leaving garbage in the table.
  if (journal_.size() > std::max(2 * kSmallestJournal, 4 * checkpoint_bytes_)) sweep();
  if (!storm_ && records_seen_ - tidied_at_ > 10000) {
    tidied_at_ = records_seen_;
    std::string{}.swap(unsorted_);
    std::string{}.swap(entry_);
    batch_ = {};
    ::malloc_trim(0);
  }
}

void Tracker::identify(state::Identity identity) {
  state::Change change;
  *change.mutable_identity() = std::move(identity);
  commit(change);
}

void Tracker::identify_if_current(std::vector<state::Identity> identities) {
  // A fork is reported before its pid is of any use, so by now the sideband tells of it.
  if (!awaiting_first_scan_) drain();
  for (state::Identity& identity : identities) {
    const Process* process = table_.processes().at(identity.pid(), identity.time_ns());
    if (process == table_.processes().at(identity.pid(), UINT64_MAX) && process != nullptr &&
        is_news(identity, *process)) {
      // If it may be dumped now, that says nothing of the time before.
      identity.set_time_ns(process->end_ns != 0 ? process->end_ns : clock_.now());
      identify(std::move(identity));
    }
  }
}

void Tracker::refresh(const std::vector<std::int32_t>& pids, Task done) {
  const Errands errands = errands_for(table_.processes(), pids);
  const bool posted = !errands.empty() && quick_.try_post([this, send = sender(), errands, done] {
    std::vector<state::Identity> identities;
    for (auto [tid, identity] : errands) {
      if (read_status(tid, identity)) read_cgroup(tid, identity);
      identities.push_back(std::move(identity));
    }
    send([this, identities = std::move(identities), done] {
      identify_if_current(identities);
      done();
    });
  });
  if (!posted) done();
}

void Tracker::inspect(const std::vector<std::int32_t>& pids) {
  refresh(pids, [] {});
  fetch_command_lines(pids);
}

void Tracker::fetch_command_lines(std::vector<std::int32_t> pids) {
  std::erase_if(pids, [this](std::int32_t pid) {
    const Process* process = table_.processes().running(pid);
    return process == nullptr || process->command_line;
  });
  const Errands errands = errands_for(table_.processes(), pids);
  if (errands.empty()) return;
  (void)command_lines_.try_post([this, send = sender(), errands] {
    for (auto [tid, identity] : errands) {
      read_command_line(tid, identity);
      if (!identity.has_command_line()) continue;
      send([this, read = std::move(identity)] { identify_if_current({read}); });
    }
  });
}

void Tracker::inspect_survivors() {
  if (!poll_timer_.pending()) drain();
  std::vector<std::int32_t> pids;
  for (const auto now = std::chrono::steady_clock::now();
       !young_.empty() && young_.front().due <= now; young_.pop_front()) {
    const Process* process = table_.processes().running(young_.front().pid);
    if (process != nullptr && process->start_ns == young_.front().start_ns)
      pids.push_back(process->pid);
  }
  inspect(pids);
  if (!young_.empty()) young_timer_.start(kSecondLook, [this] { inspect_survivors(); });
}

void Tracker::rescan(std::uint64_t since_ns) {
  rescan_since_ = std::min(since_ns, rescan_since_.value_or(UINT64_MAX));
  if (!scanning_ && !rescan_timer_.pending()) start_scan();
}

void Tracker::start_scan() {
  if (!rescan_since_) return;
  state::Scan scan;
  scan.set_began_ns(clock_.now());
  scan.set_missed_since_ns(*rescan_since_);
  scanning_ = slow_.try_post([this, send = sender(), scan] {
    if (const auto root = perf_cgroup_root()) {
      scan_cgroups(*root, [&](std::uint64_t id, const std::string& path) {
        state::Change change;
        change.mutable_cgroup()->set_id(id);
        change.mutable_cgroup()->set_path(path);
        send([this, change]() mutable { commit(change); });
      });
    }
    scan_processes(scan, [&](state::Scan part) {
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

void Tracker::on_scanned(state::Change& change) {
  // The table has to know of whatever happened during the scan. The very first one comes before
  // all sideband instead, so that a fork finds its parent.
  if (!awaiting_first_scan_) drain();
  commit(change);
  follow_up(true);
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

void Tracker::await_scan() {
  awaiting_first_scan_ = table_.processes().by_pid.empty();
  const auto deadline = std::chrono::steady_clock::now() + 10s;
  while (scanning_) {
    std::unique_lock lock{mailbox_->mutex};
    if (!mailbox_->arrived.wait_until(lock, deadline, [this] { return !mailbox_->tasks.empty(); }))
      break;
    lock.unlock();
    receive();
  }
  awaiting_first_scan_ = false;
}

std::function<void(Task)> Tracker::sender() {
  return [this, &loop = loop_, mailbox = mailbox_](Task task) {
    const std::lock_guard lock{mailbox->mutex};
    if (mailbox->tasks.empty()) loop.post([this] { receive(); });
    mailbox->tasks.push_back(std::move(task));
    mailbox->arrived.notify_one();
  };
}

void Tracker::receive() {
  std::unique_lock lock{mailbox_->mutex};
  const std::vector<Task> tasks = std::exchange(mailbox_->tasks, {});
  lock.unlock();
  for (const Task& task : tasks) task();
  hooks_.learned();
}

}  // namespace itrace
