// MATCH expressions, which mean the same in every command and trigger.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/match_term.h"
#include "lib/base/pod.h"

namespace itrace {

// A thread or process, as far as it is known. Its units, container id and pod uid are derived
// from `cgroup`.
struct Subject {
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  std::string comm;         // The process's name.
  std::string thread_comm;  // `comm=` matches this too.
  std::string exe;
  std::optional<std::uint32_t> uid;
  std::string cgroup;
  // With a NUL after each word. It may hold the rest of a name that the kernel has cut.
  // NOLINTBEGIN(readability-redundant-member-init): optional.
  std::string command_line{};
  Pod pod{};
  std::string signature{};  // Of a crash.
  std::string host{};       // Of a snapshot.
  // NOLINTEND(readability-redundant-member-init)
};

bool matches(const MatchTerm& term, const Subject& subject);
// Also true where the rest of a cut name is unknown and could match, of a user's own unit that has
// the name which `unit=` gives, and of a pod whose names are unknown.
bool may_match(const MatchTerm& term, const Subject& subject);

class Matcher {
 public:
  // Only a list of crashes has signatures to match, and only an object store's has hosts.
  enum class Of : std::uint8_t { kProcesses, kCrashes, kFleet };
  static Result<Matcher> parse(const std::vector<std::string>& terms, Of of = Of::kProcesses);

  // Terms on one field are alternatives, and every field must match. No terms match everything.
  bool matches(const Subject& subject) const;
  // Whether any one term matches. No terms match nothing.
  bool matches_any(const Subject& subject) const;
  // The same for an exclusion list, which errs towards privacy: see may_match().
  bool may_match_any(const Subject& subject) const;

  bool empty() const { return terms_.empty(); }
  const std::vector<MatchTerm>& terms() const { return terms_; }
  // The terms as they were typed.
  const std::vector<std::string>& text() const { return text_; }
  bool operator==(const Matcher& other) const { return text_ == other.text_; }

 private:
  std::vector<MatchTerm> terms_;
  std::vector<std::string> text_;
};

}  // namespace itrace
