// The names that JIT compilers give their code. A container's /tmp goes with its last process, so
// its map is copied from time to time while that runs. Loop thread only.
#pragma once

#include "daemon/loop/inbox.h"
#include "daemon/privacy/guard.h"
#include "daemon/process/tracker.h"

namespace itrace {

class JitMaps {
 public:
  JitMaps(Loop& loop, RingClock& clock, Tracker& tracker, const PrivacyRules& privacy,
          CodeCache& code);

  // The map, or with a path that jitdump, as it is now, or else the latest copy. `done` is called
  // as the cache calls it.
  void secure(const Process& process, const std::string& dump, CodeCache::Done done);

 private:
  struct Watched {
    explicit Watched(Loop& loop) : timer(loop) {}

    Timer timer;
    Duration interval{};
    CodeHandle copy;
    bool too_large = false;
  };
  struct Key {
    std::int32_t pid;
    std::uint64_t born_ns;
    std::string dump;
    auto operator<=>(const Key&) const = default;
  };

  void watch(std::int32_t pid);
  void look(const Key& key);
  void ask(const Process& process, const std::string& dump, CodeCache::Done done);

  Loop& loop_;
  RingClock& clock_;
  Tracker& tracker_;
  const PrivacyRules& privacy_;
  CodeCache& code_;
  std::map<Key, Watched> watched_;
  Inbox inbox_;
};

}  // namespace itrace
