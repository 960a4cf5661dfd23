#include "daemon/privacy/census.h"

#include <algorithm>

#include "itrace/v1/recorder.pb.h"
#include "lib/base/text.h"

namespace itrace {

void PrivacyCensus::configure(const PrivacyConfig& config) {
  const std::vector<Rule> old = std::exchange(rules_, {});
  for (const Matcher* list : {&config.exclude, &config.dump_anyway}) {
    for (std::size_t index = 0; index < list->text().size(); ++index) {
      const Rule rule{list == &config.exclude, list->text()[index], list->terms()[index], 0, 0, {}};
      const auto same = std::find_if(old.begin(), old.end(), [&](const Rule& other) {
        return other.excludes == rule.excludes && other.text == rule.text;
      });
      rules_.push_back(same != old.end() ? *same : rule);
    }
  }
}

void PrivacyCensus::count(const ProcessSet& processes) {
  for (Rule& rule : rules_) {
    const auto test = [&](const Subject& subject) {
      return rule.excludes ? may_match(rule.term, subject) : matches(rule.term, subject);
    };
    const bool by_thread =
        rule.term.field == MatchTerm::Field::kComm || rule.term.field == MatchTerm::Field::kTid;
    const auto is_matched = [&](const Process& process) {
      if (!by_thread) return test(process.subject(process.pid));
      return std::any_of(process.threads.begin(), process.threads.end(),
                         [&](const auto& thread) { return process.ever(thread.first, test); });
    };

    const auto before = std::exchange(rule.counted, {});
    rule.running = 0;
    for (const auto& [pid, programs] : processes.by_pid) {
      for (const Process& process : programs) {
        const std::pair key{pid, process.born_ns};
        const bool known = before.contains(key);
        const bool matched = !(known && process.end_ns != 0) && is_matched(process);
        if ((known || matched) && rule.counted.insert(key).second && !known) ++rule.matched;
        if (matched && process.end_ns == 0) ++rule.running;
      }
    }
  }
}

void PrivacyCensus::describe(v1::Status& status) const {
  for (const Rule& rule : rules_) {
    v1::PrivacyRule& entry = *status.add_privacy_rules();
    entry.set_list(rule.excludes ? "exclude" : "dump_anyway");
    entry.set_match(valid_utf8(rule.text));
    entry.set_matched(rule.matched);
    entry.set_running(rule.running);
  }
}

}  // namespace itrace
