#include "daemon/process/process.h"

#include <algorithm>

namespace itrace {

void UndumpedMemory::note(const Range& range) {
  constexpr std::size_t kMostRanges = 64;
  const auto distance = [&](const Range& known) {
    return std::max(known.start, range.start) - std::min(known.start, range.start);
  };
  const auto nearest = std::ranges::min_element(ranges_, {}, distance);
  if (nearest == ranges_.end() || (distance(*nearest) != 0 && ranges_.size() < kMostRanges))
    return ranges_.push_back(range);
  *nearest = {std::min(nearest->start, range.start), std::max(nearest->end, range.end),
              std::max(nearest->until_ns, range.until_ns)};
}

std::uint64_t UndumpedMemory::room_above(std::uint64_t address, std::uint64_t time_ns) const {
  std::uint64_t room = UINT64_MAX;
  for (const Range& range : ranges_) {
    if (address < range.end && time_ns <= range.until_ns)
      room = std::min(room, range.start - std::min(range.start, address));
  }
  return room;
}

void DumpHistory::note(Dumpable now, std::uint64_t time_ns) {
  const bool never = now != Dumpable::kOwner && now != Dumpable::kRoot;
  never_until_ns = never ? UINT64_MAX : std::min(never_until_ns, time_ns);
  root_until_ns = now == Dumpable::kRoot ? UINT64_MAX : std::min(root_until_ns, time_ns);
}

Dumpable DumpHistory::at(std::uint64_t time_ns) const {
  if (time_ns < never_until_ns) return Dumpable::kNever;
  return time_ns < root_until_ns ? Dumpable::kRoot : Dumpable::kOwner;
}

std::int32_t Process::living_tid() const {
  const auto runs = [](const auto& thread) { return thread.second.end_ns == 0; };
  if (const auto main = threads.find(pid); main != threads.end() && runs(*main)) return pid;
  const auto other = std::find_if(threads.begin(), threads.end(), runs);
  return other != threads.end() ? other->first : pid;
}

std::string_view Process::name(std::int32_t tid) const {
  for (const std::int32_t candidate : {tid, pid}) {
    const auto thread = threads.find(candidate);
    if (thread != threads.end() && !thread->second.names.empty()) {
      return thread->second.names.back().text;
    }
  }
  return {};
}

Subject Process::subject(std::int32_t tid) const {
  return {.pid = pid,
          .tid = tid,
          .comm = std::string{name(pid)},
          .thread_comm = std::string{name(tid)},
          .exe = exe ? std::string{without_deleted(*exe)} : std::string{},
          .uid = uid,
          .cgroup = cgroup ? *cgroup : std::string{},
          .command_line = command_line ? *command_line : std::string{},
          .pod = pod ? *pod : Pod{}};
}

bool Process::ever(std::int32_t tid, const std::function<bool(const Subject&)>& test) const {
  Subject candidate = subject(tid);
  if (test(candidate)) return true;
  const auto main = threads.find(pid);
  if (main == threads.end()) return false;
  const std::vector<Thread::Name>& names = main->second.names;
  for (std::size_t i = 0; i + 1 < names.size(); ++i) {
    candidate.comm = names[i].text;
    if (test(candidate)) return true;
  }
  return false;
}

std::vector<const Region*> Process::regions() const {
  std::vector<const Region*> all;
  for (const Region* region = newest_region.get(); region != nullptr;
       region = region->previous.get()) {
    all.push_back(region);
  }
  std::reverse(all.begin(), all.end());
  return all;
}

std::vector<const Region*> Process::unseen_regions(std::unordered_set<const Region*>& seen) const {
  std::vector<const Region*> unseen;
  for (const Region* region = newest_region.get(); region != nullptr && seen.insert(region).second;
       region = region->previous.get()) {
    unseen.push_back(region);
  }
  return unseen;
}

void Process::add_region(Region region) {
  region.depth = newest_region ? newest_region->depth + 1 : 1;
  region.previous = std::move(newest_region);
  newest_region = std::make_shared<const Region>(std::move(region));
}

std::string_view without_deleted(std::string_view path) {
  constexpr std::string_view kDeleted = " (deleted)";
  return path.ends_with(kDeleted) ? path.substr(0, path.size() - kDeleted.size()) : path;
}

const Process* ProcessSet::at(std::int32_t pid, std::uint64_t time_ns) const {
  const auto found = by_pid.find(pid);
  if (found == by_pid.end()) return nullptr;
  const auto later = std::upper_bound(
      found->second.begin(), found->second.end(), time_ns,
      [](std::uint64_t time, const Process& process) { return time < process.start_ns; });
  return later == found->second.begin() ? nullptr : &*std::prev(later);
}

Process* ProcessSet::running(std::int32_t pid) {
  Process* latest = at(pid, UINT64_MAX);
  return latest != nullptr && latest->end_ns == 0 ? latest : nullptr;
}

}  // namespace itrace
