// Something that happened, and that a trigger may want a snapshot of.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/config/config.h"

namespace itrace {

struct Incident {
  TriggerKind kind = TriggerKind::kCrash;
  std::string trigger;  // Set if only that trigger is meant.
  std::uint64_t time_ns = 0;
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  bool tid_is_namespaced = false;
  std::optional<int> cpu;
  std::optional<std::uint32_t> uid;  // Where the kernel has vouched for it.
  std::uint64_t cgroup_id = 0;
  int signal = 0;
  int signal_code = 0;
  bool handled = false;
  bool may_survive = false;  // The process reported its own crash, or has a handler for it.
  bool frozen = false;
  std::string reason;
  std::uint64_t start_ns = 0;
  std::uint64_t registers_abi = 0;
  std::string registers;
  std::string stack;
  std::shared_ptr<void> reporter;  // A connection that is closed once the rings are copied.
};

}  // namespace itrace
