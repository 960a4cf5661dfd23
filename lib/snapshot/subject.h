// What a MATCH is tested against, from a manifest's Process or Trigger.
#pragma once

#include "lib/base/match.h"

namespace itrace {

template <typename Source>
Subject subject_of(const Source& source) {
  Subject subject;
  subject.pid = source.pid();
  subject.tid = source.pid();
  subject.comm = source.comm();
  subject.exe = source.exe();
  if (source.has_uid()) subject.uid = source.uid();
  subject.cgroup = source.cgroup();
  return subject;
}

}  // namespace itrace
