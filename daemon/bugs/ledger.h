// Counts crashes by their signature, whether or not they were saved. Loop thread only.
#pragma once

#include <map>

#include "daemon/bugs/fingerprint.h"
#include "daemon/loop/signal.h"
#include "itrace/state/analyst.pb.h"

namespace itrace {

// Beyond its bounds, it forgets the quietest of whichever user has most.
class BugLedger {
 public:
  static constexpr std::size_t kMaxBugs = 1024;
  static constexpr std::size_t kMaxFingerprints = 8192;

  void restore(const state::BugLedger& saved);
  void save(state::BugLedger& saved) const;

  // What the crash is a repeat of, for its rate. Empty if none like it has been saved.
  std::string repeated(const Fingerprint& print) const;
  // The same for one that is about to be the first.
  static std::string name_of(const Fingerprint& print) { return std::to_string(print.whole); }
  // One that is like no saved crash even in its innermost calls cannot be counted.
  void count(const Fingerprint& print, bool saved, std::int64_t wall_ns);
  // The snapshot has its analysis.
  const v1::Bug& learn(const v1::Snapshot& snapshot);

  // The one seen last is last.
  std::vector<const v1::Bug*> list(const Matcher& match = {}, std::int64_t since_ns = 0) const;

  Signal<> changed;

 private:
  using Print = state::BugLedger::Fingerprint;
  struct Entry {
    v1::Bug bug;
    std::uint64_t first_print = 0;
  };

  Print& note(std::uint64_t hash, std::int64_t wall_ns);
  void make_room();

  std::map<std::string, Entry> bugs_;
  std::map<std::uint64_t, Print> prints_;
};

}  // namespace itrace
