// MATCH expressions, which mean the same in every command and trigger.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

// A thread or process, as far as it is known. `unit`, `container_id` and `pod_uid` are derived
// from `cgroup`.
struct Subject {
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  std::string comm;         // The process's name.
  std::string thread_comm;  // `comm=` matches this too.
  std::string exe;
  std::optional<std::uint32_t> uid;
  std::string cgroup;
};

class Matcher {
 public:
  // Each term is FIELD=GLOB, or a bare pid, path or name.
  static Result<Matcher> parse(const std::vector<std::string>& terms);

  // Terms on one field are alternatives, and every field must match. No terms match everything.
  bool matches(const Subject& subject) const;
  // Whether any one term matches: the meaning of an exclusion list. No terms match nothing.
  bool matches_any(const Subject& subject) const;

  bool empty() const { return terms_.empty(); }
  // The terms as they were typed.
  const std::vector<std::string>& text() const { return text_; }
  bool operator==(const Matcher& other) const { return text_ == other.text_; }

 private:
  enum class Field { kPid, kTid, kComm, kExe, kUid, kUnit, kCgroup, kContainerId, kPodUid };
  struct Term {
    Field field;
    std::string glob;
  };

  static Result<Term> parse_term(const std::string& text);
  static bool test(const Term& term, const Subject& subject);

  std::vector<Term> terms_;
  std::vector<std::string> text_;
};

}  // namespace itrace
