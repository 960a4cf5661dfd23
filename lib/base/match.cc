#include "lib/base/match.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <strings.h>

#include <algorithm>
#include <array>

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxTerms = 256;
constexpr std::size_t kMaxTermLength = 4096;
constexpr std::size_t kCommLength = 15;     // The kernel cuts names to this.
constexpr std::size_t kShortIdLength = 12;  // What `docker ps` prints.
constexpr std::array<const char*, 9> kFieldNames{"pid",  "tid",    "comm",         "exe",    "uid",
                                                 "unit", "cgroup", "container_id", "pod_uid"};

bool glob_matches(const std::string& glob, const std::string& text) {
  return !text.empty() && (glob == text || ::fnmatch(glob.c_str(), text.c_str(), 0) == 0);
}

bool name_matches(const std::string& glob, const std::string& name) {
  return glob_matches(glob, name) || (name.size() == kCommLength && glob.starts_with(name));
}

}  // namespace

Result<Matcher::Term> Matcher::parse_term(const std::string& text) {
  const auto refuse = [&](std::string_view why, std::string remedy) {
    return fail(EINVAL, fmt::format("match \"{}\" {}", printable(text.substr(0, 200)), why),
                std::move(remedy));
  };
  if (text.size() > kMaxTermLength) return refuse("is too long", "use at most 4096 bytes");
  const auto equals = text.find('=');
  if (text.empty() || equals == text.size() - 1) {
    return refuse("has no value", "write FIELD=GLOB, like comm=nginx");
  }
  if (equals == std::string::npos || text[0] == '/') {
    if (parse_number<std::uint32_t>(text)) return Term{Field::kPid, text};
    return Term{text.find('/') == std::string::npos ? Field::kComm : Field::kExe, text};
  }
  const std::string name{trim(std::string_view{text}.substr(0, equals))};
  const auto* found = std::find_if(kFieldNames.begin(), kFieldNames.end(), [&](const char* field) {
    return ::strcasecmp(field, name.c_str()) == 0;
  });
  if (found == kFieldNames.end()) {
    return refuse("has an unknown field",
                  "use pid, tid, comm, exe, uid, unit, cgroup, container_id or pod_uid");
  }
  Term term{static_cast<Field>(found - kFieldNames.begin()),
            std::string{trim(std::string_view{text}.substr(equals + 1))}};
  const bool numeric =
      term.field == Field::kPid || term.field == Field::kTid || term.field == Field::kUid;
  if (numeric && term.glob.find_first_not_of("0123456789*?[]!-") != std::string::npos) {
    return refuse("needs a number", fmt::format("write it like {}=1000", *found));
  }
  return term;
}

Result<Matcher> Matcher::parse(const std::vector<std::string>& terms) {
  if (terms.size() > kMaxTerms) {
    return fail(EINVAL, "too many matches", fmt::format("use globs, and at most {}", kMaxTerms));
  }
  Matcher matcher;
  for (const std::string& text : terms) {
    ITRACE_TRY(term, parse_term(text));
    matcher.terms_.push_back(std::move(term));
  }
  matcher.text_ = terms;
  return matcher;
}

bool Matcher::test(const Term& term, const Subject& subject) {
  const std::string& glob = term.glob;
  switch (term.field) {
    case Field::kPid:
      return glob_matches(glob, std::to_string(subject.pid));
    case Field::kTid:
      return glob_matches(glob, std::to_string(subject.tid));
    case Field::kComm:
      return name_matches(glob, subject.comm) || name_matches(glob, subject.thread_comm);
    case Field::kExe:
      return glob_matches(glob, subject.exe);
    case Field::kUid:
      return subject.uid && glob_matches(glob, std::to_string(*subject.uid));
    case Field::kUnit: {
      const std::string unit = cgroup_names(subject.cgroup).unit;
      return glob_matches(glob, unit) || glob_matches(glob + ".service", unit);
    }
    case Field::kCgroup:  // A cgroup includes those below it.
      return glob_matches(glob, subject.cgroup) ||
             glob_matches(glob + (glob.ends_with('/') ? "*" : "/*"), subject.cgroup);
    case Field::kContainerId: {
      const std::string id = cgroup_names(subject.cgroup).container_id;
      return glob_matches(glob, id) || (glob.size() >= kShortIdLength && id.starts_with(glob));
    }
    case Field::kPodUid:
      return glob_matches(glob, cgroup_names(subject.cgroup).pod_uid);
  }
  return false;
}

bool Matcher::matches(const Subject& subject) const {
  unsigned asked = 0;
  unsigned met = 0;
  for (const Term& term : terms_) {
    const unsigned bit = 1U << static_cast<unsigned>(term.field);
    asked |= bit;
    if ((met & bit) == 0 && test(term, subject)) met |= bit;
  }
  return asked == met;
}

bool Matcher::matches_any(const Subject& subject) const {
  return std::any_of(terms_.begin(), terms_.end(),
                     [&](const Term& term) { return test(term, subject); });
}

}  // namespace itrace
