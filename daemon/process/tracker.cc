#include "daemon/process/tracker.h"

#include <algorithm>

#include "daemon/process/dump_reports.h"
#include "lib/perf/ring.h"
#include "lib/snapshot/kinds.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

// A program that has just started is looked at quickly, before it can exit and be deleted. In a
// storm, larger batches cost less.
constexpr auto kQuickPoll = 5ms;
constexpr auto kStormPoll = 25ms;
constexpr int kQuickRounds = 20;

}  // namespace

Tracker::Tracker(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, Journal& journal)
    : clock_(clock),
      rings_(rings),
      losses_(losses),
      journal_(journal),
      table_(journal.table()),
      poll_timer_(loop) {
  rings.closing.listen([this](const std::vector<Group*>& /*resized*/) { drain(); });
  rings.sideband_missed.listen([this](std::uint64_t since_ns) { missed(since_ns); });
}

bool Tracker::replay() {
  Journal::Replay replay = journal_.replay();
  // The last daemon may have died between journalling a batch and releasing it.
  for (const Group* group : rings_.groups(GroupKind::kSideband)) {
    const PerfEvent& event = group->main();
    event.set_tail(std::max(event.tail(), replay.tails[event.id()]));
  }
  mapped(replay.unsaved, true);
  return replay.whole;
}

void Tracker::drain() {
  // Read first and applied last, so that the table knows the program that each is about.
  DumpReports dumps = DumpReports::peek(rings_.groups(GroupKind::kDumps));
  const bool changed = drain_sideband();
  for (state::Identity& user : dumps.users_of_heirs(table_.processes()))
    journal_.identify(std::move(user));
  for (state::Identity& report : dumps.reports) journal_.identify(std::move(report));
  for (const auto& [event, tail] : dumps.tails) event->set_tail(tail);
  if (dumps.refused_since_ns) {
    losses_.add(
        make_loss({name_of(GroupKind::kDumps),
                   {},
                   LossReason::kLostRecords,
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
  journal_.commit(batch_);
  for (std::size_t i = 0; i < groups.size(); ++i) groups[i]->main().set_tail(tails[i]);
  return true;
}

void Tracker::note_lost(const Group& group, Bytes record, std::uint64_t since_ns) {
  const std::uint64_t count = body_of<LostBody>(record).count;
  since_ns = std::max(since_ns, group.opened_ns());
  records_lost_ += count;
  losses_.add(make_loss({"sideband", group.cpu(), LossReason::kLostRecords,
                         "its ring overflowed, so processes that came and went then are unknown"},
                        since_ns, origin_of(record).time, count));
  missed(since_ns);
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

void Tracker::follow_up(bool from_scan) {
  pod_finder_.look_for_unknown();
  ProcessTable::News news = table_.take_news();
  mapped(news.unsaved, from_scan);

  std::sort(news.started.begin(), news.started.end());
  news.started.erase(std::unique(news.started.begin(), news.started.end()), news.started.end());
  std::erase_if(news.started,
                [this](std::int32_t pid) { return table_.processes().running(pid) == nullptr; });
  started(news.started);
  for (const std::int32_t pid : news.compiling) compiling(pid);

  if (news.evicted != 0) {
    const std::uint64_t now = clock_.now();
    losses_.add(make_loss({"sideband",
                           {},
                           LossReason::kTableFull,
                           "the process table was full, and forgot old processes or mappings"},
                          now, now, news.evicted));
  }
  if (news.wants_scan && !from_scan) missed(clock_.now());
  if (table_.needs_sweep() ||
      (table_.wants_sweep() && std::chrono::steady_clock::now() >= next_sweep_))
    sweep();
}

void Tracker::sweep() {
  constexpr std::uint64_t kNoticeDelay = 500'000'000;  // A trigger may yet ask about the newest.
  const auto began = std::chrono::steady_clock::now();
  Mentions mentions;
  for (const Group* group : rings_.groups()) {
    // A runtime's stack is of no use without its sample, and its ring can last for hours longer.
    if (group->is_source() && group->kind() != GroupKind::kRuntimes) add_mentions(*group, mentions);
  }
  forgetting(mentions);
  table_.sweep(mentions, clock_.now() - kNoticeDelay);
  // It reads every ring, so on a large machine it must not run at each chance.
  next_sweep_ = began + 20 * (std::chrono::steady_clock::now() - began);
  journal_.compact();
}

void Tracker::tidy() {
  drain();
  // A quiet machine would otherwise keep a storm's dead processes until thousands more have exited.
  const bool after_storm = !storm_ && records_seen_ - tidied_at_ > 10000 &&
                           std::chrono::steady_clock::now() >= next_sweep_;
  if (journal_.overgrown() || after_storm) sweep();
  if (after_storm) {
    tidied_at_ = records_seen_;
    std::string{}.swap(unsorted_);
    journal_.release_memory();
    batch_ = {};
  }
}

}  // namespace itrace
