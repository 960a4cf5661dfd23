#include "lib/snapshot/subject.h"

#include <algorithm>

#include "itrace/v1/snapshot.pb.h"

namespace itrace {

bool snapshot_matches(const Matcher& matcher, const v1::Snapshot& manifest) {
  const auto matches = [&](Subject subject) {
    subject.signature = manifest.analysis().signature();
    subject.host = manifest.host().hostname();
    return matcher.matches(subject);
  };
  if (matcher.empty()) return true;
  if (manifest.trigger().pid() != 0 || manifest.processes().empty()) {
    Subject subject = subject_of(manifest.trigger());
    subject.tid = manifest.trigger().tid();
    return matches(subject);
  }
  return std::ranges::any_of(manifest.processes(),
                             [&](const v1::Process& each) { return matches(subject_of(each)); });
}

}  // namespace itrace
