#include "daemon/sources/threads/owners.h"

#include <algorithm>

#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMostHolders = 16;

void find_mutex_owners(std::span<WaitRecord> threads) {
  std::map<std::pair<std::int32_t, std::int32_t>, std::int32_t> by_own_id;
  std::map<std::pair<std::int32_t, std::uint64_t>, std::int32_t> by_exit_futex;
  for (const auto& [head, waiting] : threads) {
    by_own_id[{waiting.origin.pid, head.namespace_tid}] = waiting.origin.tid;
    by_exit_futex[{waiting.origin.pid, head.exit_futex}] = waiting.origin.tid;
  }
  for (auto& [head, waiting] : threads) {
    if (head.object.kind != kOnFutex) continue;
    const Origin& origin = waiting.origin;
    if (const auto joined = by_exit_futex.find({origin.pid, head.object.address});
        joined != by_exit_futex.end()) {
      waiting.wait.set_owner_tid(joined->second);
      waiting.wait.set_joins(true);
    } else if (const auto owner = by_own_id.find({origin.pid, head.object.owner});
               owner != by_own_id.end()) {
      waiting.wait.set_owner_tid(owner->second);
    } else if (head.object.owner > 0 && head.namespace_tid == origin.tid) {
      // In the host's pid namespace the id is ours too.
      if (head.object.is_shared != 0) waiting.wait.set_owner_tid(head.object.owner);
      const std::string path =
          "/proc/" + std::to_string(origin.pid) + "/task/" + std::to_string(head.object.owner);
      waiting.wait.set_owner_has_gone(head.object.is_shared == 0 &&
                                      ::access(path.c_str(), F_OK) != 0);
    }
  }
}

// Reading the list holds up those who take a file's lock, so it is done only if somebody waits.
void find_file_lock_holders(std::span<WaitRecord> threads) {
  if (std::none_of(threads.begin(), threads.end(),
                   [](const WaitRecord& each) { return each.head.object.kind == kOnFileLock; }))
    return;
  const auto holders = file_lock_holders(read_file("/proc/locks", 4 * kMiB).value_or(""));
  for (auto& [head, waiting] : threads) {
    if (head.object.kind != kOnFileLock) continue;
    for (auto [holder, end] = holders.equal_range(waiting.origin.pid); holder != end; ++holder) {
      const auto& known = waiting.wait.holder_pids();
      if (std::count(known.begin(), known.end(), holder->second) == 0)
        waiting.wait.add_holder_pids(holder->second);
    }
  }
}

void find_other_ends(const WaitWatch& watch, std::span<WaitRecord> threads,
                     std::chrono::steady_clock::time_point deadline) {
  if (std::none_of(threads.begin(), threads.end(),
                   [](const WaitRecord& each) { return each.head.object.peer_key != 0; }))
    return;
  std::map<std::uint64_t, std::set<std::int32_t>> holders;
  std::ignore = watch.read_holders([&](const wait_holder& holder) {
    if (auto& pids = holders[holder.key]; pids.size() < kMostHolders) pids.insert(holder.pid);
    return std::chrono::steady_clock::now() < deadline;
  });
  for (auto& [head, waiting] : threads) {
    const bool accepted = !holders[head.object.peer_key].empty();
    const auto& pids = holders[accepted ? head.object.peer_key : head.object.listener_key];
    waiting.wait.mutable_holder_pids()->Add(pids.begin(), pids.end());
    waiting.wait.set_unaccepted(!accepted && !pids.empty());
  }
}

}  // namespace

// A lock is "1: POSIX ADVISORY WRITE 12 08:01:34 0 EOF", and those who wait for it follow, with
// "->" after the number.
std::multimap<std::int32_t, std::int32_t> file_lock_holders(std::string_view locks) {
  std::multimap<std::int32_t, std::int32_t> holders;
  std::int32_t holder = 0;
  for (const std::string_view line : split(locks, '\n')) {
    const std::vector<std::string_view> words = split(line, ' ');
    if (words.size() < 6) continue;
    const bool waits = words[1] == "->";
    const std::int32_t pid = parse_number<std::int32_t>(words[waits ? 5 : 4]).value_or(0);
    if (!waits) holder = pid;
    if (waits && pid > 0 && holder > 0) holders.emplace(pid, holder);
  }
  return holders;
}

void find_owners(const WaitWatch& watch, std::span<WaitRecord> threads,
                 std::chrono::steady_clock::time_point deadline) {
  find_mutex_owners(threads);
  find_file_lock_holders(threads);
  find_other_ends(watch, threads, deadline);
}

}  // namespace itrace
