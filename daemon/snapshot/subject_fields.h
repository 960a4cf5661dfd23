// The fields by which a manifest names a process.
#pragma once

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/cgroup.h"
#include "lib/base/match.h"
#include "lib/base/text.h"

namespace itrace {

// For v1::Process and v1::Trigger.
template <typename Message>
void set_subject(const Subject& subject, Message& message) {
  const CgroupNames names = cgroup_names(subject.cgroup);
  message.set_comm(valid_utf8(subject.comm));
  message.set_exe(valid_utf8(subject.exe));
  if (subject.uid) message.set_uid(*subject.uid);
  message.set_cgroup(valid_utf8(subject.cgroup));
  message.set_unit(valid_utf8(names.unit));
  if (!names.inner_units.empty()) message.set_user_unit(valid_utf8(names.inner_units.front()));
  message.set_container_id(valid_utf8(names.container_id));
  message.set_pod_uid(names.pod_uid);
  set_pod(subject.pod, message);
}

// `words` has a NUL after each.
inline void set_command_line(std::string_view words, v1::Trigger& trigger) {
  trigger.clear_command_line();
  while (words.find_first_not_of('\0') != std::string_view::npos) {
    const std::string_view word = words.substr(0, words.find('\0'));
    trigger.add_command_line(valid_utf8(word));
    words.remove_prefix(std::min(words.size(), word.size() + 1));
  }
}

}  // namespace itrace
