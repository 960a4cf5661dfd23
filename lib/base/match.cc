#include "lib/base/match.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "lib/base/cgroup.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using Field = MatchTerm::Field;

constexpr std::size_t kMaxTerms = 256;
constexpr std::size_t kCommLength = 15;     // The kernel cuts names to this.
constexpr std::size_t kShortIdLength = 12;  // What `docker ps` prints.

bool glob_matches(const std::string& glob, const std::string& text) {
  return !text.empty() && (glob == text || ::fnmatch(glob.c_str(), text.c_str(), 0) == 0);
}

bool number_matches(const MatchTerm& term, std::int64_t number) {
  if (!term.range) return glob_matches(term.glob, std::to_string(number));
  return number >= term.range->first && number <= term.range->second;
}

// A name that may have been cut, as the program's or a script's file spells it. Empty if neither
// does.
std::string whole_name(const std::string& name, const Subject& subject) {
  std::vector<std::string_view> paths = split(subject.command_line, '\0');
  paths.insert(paths.begin(), subject.exe);
  for (const std::string_view path : paths) {
    if (base_name(path).starts_with(name)) return std::string{base_name(path)};
  }
  return {};
}

bool name_matches(const std::string& glob, const std::string& name, const Subject& subject) {
  return glob_matches(glob, name) ||
         (name.size() == kCommLength &&
          (glob.starts_with(name) || glob_matches(glob, whole_name(name, subject))));
}

bool unit_matches(const std::string& glob, const std::string& unit) {
  return glob_matches(glob, unit) || glob_matches(glob + ".service", unit);
}

bool any_unit_matches(const std::string& glob, const std::vector<std::string>& units) {
  return std::any_of(units.begin(), units.end(),
                     [&](const std::string& unit) { return unit_matches(glob, unit); });
}

// A runtime spells an image in full: "docker.io/library/nginx:1.27" for "nginx".
bool image_matches(const std::string& glob, const std::string& image) {
  for (const char* start : {"", "*/"}) {
    for (const char* end : {"", ":*", "@*"}) {
      if (glob_matches(start + glob + end, image)) return true;
    }
  }
  return false;
}

}  // namespace

bool matches(const MatchTerm& term, const Subject& subject) {
  const std::string& glob = term.glob;
  switch (term.field) {
    case Field::kPid:
      return number_matches(term, subject.pid);
    case Field::kTid:
      return number_matches(term, subject.tid);
    case Field::kComm:
      return name_matches(glob, subject.comm, subject) ||
             name_matches(glob, subject.thread_comm, subject);
    case Field::kExe:
      return glob_matches(glob, subject.exe);
    case Field::kUid:
      return subject.uid && number_matches(term, *subject.uid);
    case Field::kUnit: {
      const CgroupNames names = cgroup_names(subject.cgroup);
      return glob.ends_with(".slice") ? any_unit_matches(glob, names.slices)
                                      : unit_matches(glob, names.unit);
    }
    case Field::kUserUnit:
      return any_unit_matches(glob, cgroup_names(subject.cgroup).inner_units);
    case Field::kCgroup:  // A cgroup includes those below it.
      return glob_matches(glob, subject.cgroup) ||
             glob_matches(glob + (glob.ends_with('/') ? "*" : "/*"), subject.cgroup);
    case Field::kContainerId: {
      const std::string id = cgroup_names(subject.cgroup).container_id;
      return glob_matches(glob, id) || (glob.size() >= kShortIdLength && id.starts_with(glob));
    }
    case Field::kPodUid:
      return glob_matches(glob, cgroup_names(subject.cgroup).pod_uid);
    case Field::kPod:
      return glob_matches(glob, subject.pod.name) || glob_matches(glob, subject.pod.workload());
    case Field::kNamespace:
      return glob_matches(glob, subject.pod.space);
    case Field::kContainer:
      return glob_matches(glob, subject.pod.container);
    case Field::kImage:
      return image_matches(glob, subject.pod.image);
    case Field::kHost:
      return glob_matches(glob, subject.host);
    case Field::kSignature:
      return glob_matches(glob + "*", subject.signature);
  }
  return false;
}

bool may_match(const MatchTerm& term, const Subject& subject) {
  if (matches(term, subject)) return true;
  if (term.field == Field::kUnit) {
    return any_unit_matches(term.glob, cgroup_names(subject.cgroup).inner_units);
  }
  if (term.field >= Field::kPod && term.field <= Field::kImage)
    return subject.pod.name.empty() && !cgroup_names(subject.cgroup).pod_uid.empty();
  const bool cut = term.field == Field::kComm && subject.comm.size() == kCommLength &&
                   !subject.exe.empty() && whole_name(subject.comm, subject).empty();
  for (std::size_t length = 1; cut && length < term.glob.size(); ++length) {
    if (glob_matches(term.glob.substr(0, length), subject.comm)) return true;
  }
  return false;
}

Result<Matcher> Matcher::parse(const std::vector<std::string>& terms, Of of) {
  if (terms.size() > kMaxTerms) {
    return fail(EINVAL, "too many matches", fmt::format("use globs, and at most {}", kMaxTerms));
  }
  Matcher matcher;
  for (const std::string& text : terms) {
    ITRACE_TRY(term, MatchTerm::parse(text));
    if (term.field == Field::kSignature && of == Of::kProcesses)
      return fail(EINVAL, "a signature chooses among crashes, and not among processes",
                  "use it with `itracectl list` or `itracectl delete`");
    if (term.field == Field::kHost && of != Of::kFleet)
      return fail(EINVAL, "a host chooses among the snapshots of an object store",
                  "use it with `itracectl --store URL list`");
    matcher.terms_.push_back(std::move(term));
  }
  matcher.text_ = terms;
  return matcher;
}

bool Matcher::matches(const Subject& subject) const {
  unsigned asked = 0;
  unsigned met = 0;
  for (const MatchTerm& term : terms_) {
    const unsigned bit = 1U << static_cast<unsigned>(term.field);
    asked |= bit;
    if ((met & bit) == 0 && itrace::matches(term, subject)) met |= bit;
  }
  return asked == met;
}

bool Matcher::matches_any(const Subject& subject) const {
  return std::any_of(terms_.begin(), terms_.end(),
                     [&](const MatchTerm& term) { return itrace::matches(term, subject); });
}

bool Matcher::may_match_any(const Subject& subject) const {
  return std::any_of(terms_.begin(), terms_.end(),
                     [&](const MatchTerm& term) { return may_match(term, subject); });
}

}  // namespace itrace
