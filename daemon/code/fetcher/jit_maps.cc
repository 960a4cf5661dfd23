#include "daemon/code/fetcher/jit_maps.h"

#include <algorithm>

#include "daemon/process/regions.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxWatched = 256;
// The copies cannot be evicted.
constexpr std::uint64_t kMaxKeptBytes = 64 * kMiB;
constexpr Duration kFirstLook = 200ms;
constexpr Duration kLongestInterval = 30s;
// A large map is copied more seldom still.
constexpr std::uint64_t kBytesPerSecond = 64 * kKiB;
// For a snapshot of its crash to ask for it.
constexpr Duration kKeptAfterExit = 10s;

}  // namespace

JitMaps::JitMaps(Loop& loop, RingClock& clock, Tracker& tracker, const PrivacyRules& privacy,
                 CodeCache& code)
    : loop_(loop), clock_(clock), tracker_(tracker), privacy_(privacy), code_(code), inbox_(loop) {
  tracker.compiling.listen([this](std::int32_t pid) { watch(pid); });
}

void JitMaps::watch(std::int32_t pid) {
  const Process* process = tracker_.table().processes().running(pid);
  if (process == nullptr || process->namespace_pid == pid || watched_.size() >= kMaxWatched) return;
  for (const std::string& dump : {std::string{}, jit_dump_of(*process)}) {
    const Key key{pid, process->born_ns, dump};
    const auto [entry, added] = watched_.try_emplace(key, loop_);
    if (!added) continue;
    entry->second.interval = kFirstLook;
    entry->second.timer.start(kFirstLook, [this, key] { look(key); });
  }
}

void JitMaps::look(const Key& key) {
  Watched& watched = watched_.at(key);
  const Process* process = tracker_.table().processes().running(key.pid);
  if (process == nullptr || process->born_ns != key.born_ns || process->namespace_pid == key.pid ||
      !process->uid || privacy_.excludes(process, key.pid)) {
    return watched.timer.start(watched.copy ? kKeptAfterExit : 0s,
                               [this, key] { watched_.erase(key); });
  }
  if (watched.too_large) return watched.timer.start(kLongestInterval, [this, key] { look(key); });
  ask(*process, key.dump, [this, key, send = inbox_.sender()](const CodeHandle& code) {
    send([this, key, code] {
      Watched& entry = watched_.at(key);
      std::uint64_t kept = 0;
      for (const auto& [other, each] : watched_)
        kept += other != key && each.copy ? each.copy->size : 0;
      // One that does not fit is copied no more, and only waits for its process to end.
      entry.too_large = code && code->size + kept > kMaxKeptBytes;
      if (is_saved(code)) entry.copy = entry.too_large ? nullptr : code;
      entry.interval = std::min(2 * entry.interval, kLongestInterval);
      entry.timer.start(entry.interval + std::chrono::seconds{(entry.copy ? entry.copy->size : 0) /
                                                              kBytesPerSecond},
                        [this, key] { look(key); });
    });
  });
}

void JitMaps::ask(const Process& process, const std::string& dump, CodeCache::Done done) {
  code_.save_jit_map(
      {.pid = process.pid,
       .tid = process.living_tid(),
       .namespace_pid = process.namespace_pid != 0 ? process.namespace_pid : process.pid,
       .uid = process.uid.value_or(0),
       .gid = process.gid,
       .born_at_ns = process.born_ns != 0 ? clock_.to_wall(process.born_ns) : 0,
       .dump_path = dump},
      std::move(done));
}

void JitMaps::secure(const Process& process, const std::string& dump, CodeCache::Done done) {
  const auto watched = watched_.find({process.pid, process.born_ns, dump});
  ask(process, dump,
      [done = std::move(done), copy = watched != watched_.end() ? watched->second.copy : nullptr](
          const CodeHandle& code) { done(is_saved(code) || !copy ? code : copy); });
}

}  // namespace itrace
