#include "daemon/bugs/ledger.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>

#include "lib/base/text.h"
#include "lib/snapshot/subject.h"

namespace itrace {
namespace {

using google::protobuf::util::TimeUtil;

constexpr int kMostBuilds = 8;
constexpr int kMostProcesses = 4;
constexpr std::size_t kLongestText = 512;

void add_crashes(std::uint64_t count, std::int64_t first_ns, std::int64_t last_ns, v1::Bug& bug) {
  const auto first = TimeUtil::NanosecondsToTimestamp(first_ns);
  const auto last = TimeUtil::NanosecondsToTimestamp(last_ns);
  if (!bug.has_first_seen() || first < bug.first_seen()) *bug.mutable_first_seen() = first;
  if (bug.last_seen() < last) *bug.mutable_last_seen() = last;
  bug.set_count(bug.count() + count);
}

template <typename List, typename Item, typename Same>
void remember(List& list, int most, const Item& item, Same same) {
  list.erase(std::remove_if(list.begin(), list.end(), same), list.end());
  if (list.size() >= most) list.erase(list.begin());
  *list.Add() = item;
}

void add_example(const v1::Snapshot& snapshot, v1::Bug& bug) {
  const v1::Trigger& trigger = snapshot.trigger();
  const v1::Analysis& analysis = snapshot.analysis();
  const auto cut = [](const std::string& text) { return valid_utf8(text.substr(0, kLongestText)); };
  // An id begins with its time, and earlier snapshots may be analysed later.
  if (bug.latest_id().empty() || snapshot.time() >= bug.last_seen() ||
      snapshot.id() > bug.latest_id()) {
    bug.set_latest_id(snapshot.id());
    bug.set_site(cut(analysis.site()));
    bug.set_signal_name(trigger.has_fault() ? trigger.fault().signal_name()
                                            : trigger.signal_name());
  }
  if (!analysis.build_id().empty())
    remember(*bug.mutable_build_ids(), kMostBuilds, cut(analysis.build_id()),
             [&](const std::string& id) { return id == analysis.build_id(); });
  v1::Process process;
  process.set_pid(trigger.pid());
  process.set_comm(trigger.comm());
  process.set_exe(cut(trigger.exe()));
  if (trigger.has_uid()) process.set_uid(trigger.uid());
  process.set_cgroup(cut(trigger.cgroup()));
  process.set_unit(cut(trigger.unit()));
  set_pod(pod_of(trigger), process);
  remember(*bug.mutable_processes(), kMostProcesses, process, [&](const v1::Process& other) {
    return other.exe() == process.exe() && other.uid() == process.uid() &&
           other.cgroup() == process.cgroup();
  });
}

std::uint32_t user_of(const v1::Bug& bug) {
  return bug.processes().empty() ? 0 : bug.processes().rbegin()->uid();
}

}  // namespace

void BugLedger::restore(const state::BugLedger& saved) {
  for (const v1::Bug& bug : saved.bugs()) bugs_[bug.signature()].bug = bug;
  for (const Print& print : saved.fingerprints()) prints_[print.hash()] = print;
}

void BugLedger::save(state::BugLedger& saved) const {
  for (const auto& [signature, entry] : bugs_) *saved.add_bugs() = entry.bug;
  for (const auto& [hash, print] : prints_) *saved.add_fingerprints() = print;
}

// A bug goes by its first fingerprint, so that its rate goes on when the signature becomes known.
std::string BugLedger::repeated(const Fingerprint& print) const {
  const auto known = prints_.find(print.whole);
  if (known == prints_.end()) return {};
  const auto entry = bugs_.find(known->second.signature());
  if (entry == bugs_.end()) return name_of(print);
  return entry->second.first_print != 0 ? name_of({entry->second.first_print}) : entry->first;
}

BugLedger::Print& BugLedger::note(std::uint64_t hash, std::int64_t wall_ns) {
  if (prints_.size() >= kMaxFingerprints && !prints_.contains(hash))
    prints_.erase(std::min_element(
        prints_.begin(), prints_.end(),
        [](const auto& a, const auto& b) { return a.second.last_ns() < b.second.last_ns(); }));
  Print& print = prints_[hash];
  print.set_hash(hash);
  if (print.uncounted() == 0) print.set_first_ns(wall_ns);
  print.set_last_ns(wall_ns);
  return print;
}

void BugLedger::count(const Fingerprint& print, bool saved, std::int64_t wall_ns) {
  const bool exact = saved || prints_.contains(print.whole);
  if (saved) note(print.innermost, wall_ns);
  if (!exact && (!prints_.contains(print.innermost) || prints_.at(print.innermost).ambiguous()))
    return;
  Print& counted = note(exact ? print.whole : print.innermost, wall_ns);
  if (const auto entry = bugs_.find(counted.signature()); entry != bugs_.end()) {
    add_crashes(1, wall_ns, wall_ns, entry->second.bug);
  } else {
    counted.set_uncounted(counted.uncounted() + 1);
  }
  changed();
}

void BugLedger::make_room() {
  if (bugs_.size() < kMaxBugs) return;
  std::map<std::uint32_t, std::size_t> counts;
  for (const auto& [signature, entry] : bugs_) ++counts[user_of(entry.bug)];
  const auto rank = [&](const auto& each) {
    return std::pair{kMaxBugs - counts[user_of(each.second.bug)],
                     each.second.bug.last_seen().seconds()};
  };
  bugs_.erase(std::min_element(bugs_.begin(), bugs_.end(),
                               [&](const auto& a, const auto& b) { return rank(a) < rank(b); }));
}

const v1::Bug& BugLedger::learn(const v1::Snapshot& snapshot) {
  const std::string& signature = snapshot.analysis().signature();
  if (!bugs_.contains(signature)) make_room();
  Entry& entry = bugs_[signature];
  entry.bug.set_signature(signature);
  add_example(snapshot, entry.bug);
  const auto& hashes = snapshot.trigger().fingerprints();
  bool is_counted = false;
  for (int index = 0; index < hashes.size(); ++index) {
    const auto known = prints_.find(hashes[index]);
    if (known == prints_.end()) continue;
    Print& print = known->second;
    const auto other = bugs_.find(print.signature());
    const bool differs = other != bugs_.end() && other->first != signature;
    if (index == 0) {
      is_counted = !differs;
      if (differs && other->second.bug.count() > 1)
        other->second.bug.set_count(other->second.bug.count() - 1);
      if (entry.first_print == 0 && entry.bug.count() == 0) entry.first_print = print.hash();
    }
    if (print.uncounted() != 0)
      add_crashes(print.uncounted(), print.first_ns(), print.last_ns(), entry.bug);
    print.clear_uncounted();
    print.set_signature(signature);
    print.set_ambiguous(print.ambiguous() || differs);
  }
  const std::int64_t time = TimeUtil::TimestampToNanoseconds(snapshot.time());
  add_crashes(is_counted && entry.bug.count() != 0 ? 0 : 1, time, time, entry.bug);
  changed();
  return entry.bug;
}

std::vector<const v1::Bug*> BugLedger::list(const Matcher& match, std::int64_t since_ns) const {
  std::vector<const v1::Bug*> found;
  for (const auto& [signature, entry] : bugs_) {
    const auto matches = [&, &bug = entry.bug](const v1::Process& process) {
      Subject subject = subject_of(process);
      subject.signature = bug.signature();
      return match.matches(subject);
    };
    if (TimeUtil::TimestampToNanoseconds(entry.bug.last_seen()) >= since_ns &&
        std::ranges::any_of(entry.bug.processes(), matches))
      found.push_back(&entry.bug);
  }
  std::sort(found.begin(), found.end(),
            [](const v1::Bug* a, const v1::Bug* b) { return a->last_seen() < b->last_seen(); });
  return found;
}

}  // namespace itrace
