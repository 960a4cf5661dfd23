// Counts the processes that each rule of [privacy] has matched, so that one which does nothing
// shows.
#pragma once

#include <set>

#include "daemon/process/process.h"

namespace itrace {

namespace v1 {
class Status;
}

class PrivacyCensus {
 public:
  // A rule that stays keeps its count.
  void configure(const PrivacyConfig& config);
  // To be called before the table forgets any process.
  void count(const ProcessSet& processes);
  void describe(v1::Status& status) const;

 private:
  struct Rule {
    bool excludes = false;
    std::string text;
    MatchTerm term;
    std::uint64_t matched = 0;
    std::uint64_t running = 0;
    // By pid and birth, those that are counted and that the table still has.
    std::set<std::pair<std::int32_t, std::uint64_t>> counted;
  };

  std::vector<Rule> rules_;
};

}  // namespace itrace
