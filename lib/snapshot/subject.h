// What a MATCH is tested against, from a manifest's Process or Trigger.
#pragma once

#include "lib/base/match.h"

namespace itrace {

namespace v1 {
class Snapshot;
}

// Whether the process that fired the trigger matches or, where none did, any in the snapshot.
bool snapshot_matches(const Matcher& matcher, const v1::Snapshot& manifest);

template <typename Source>
Subject subject_of(const Source& source) {
  Subject subject;
  subject.pid = source.pid();
  subject.tid = source.pid();
  subject.comm = source.comm();
  subject.exe = source.exe();
  if (source.has_uid()) subject.uid = source.uid();
  subject.cgroup = source.cgroup();
  subject.pod = pod_of(source);
  return subject;
}

}  // namespace itrace
