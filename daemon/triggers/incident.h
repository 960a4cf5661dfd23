// Something that happened, and that a trigger may want a snapshot of.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include "itrace/v1/snapshot.pb.h"
#include "lib/snapshot/kinds.h"

namespace itrace {

class Precaution;

// A thread that the kernel caught in the act.
struct CaughtThread {
  std::int32_t pid = 0;
  std::int32_t tid = 0;
  std::uint64_t cgroup_id = 0;  // Zero if unknown.
};

// One that the kernel has named without its process.
struct NamedThread {
  std::int32_t tid = 0;
};

// The kernel vouches for the process. The thread is whichever its own pid namespace calls so, if
// any.
struct ClaimedThread {
  std::int32_t pid = 0;
  std::int32_t namespace_tid = 0;
  std::optional<std::uint32_t> uid;  // Where the kernel has vouched for that too.
};

// No process, but a cgroup, or with none the machine.
struct Place {
  std::string cgroup;
};

struct Incident {
  enum class Danger { kNone, kSurvivable, kFatal };

  TriggerKind kind = TriggerKind::kCrash;
  std::variant<CaughtThread, NamedThread, ClaimedThread, Place> subject;
  std::string trigger;  // Set if only that trigger is meant.
  std::uint64_t time_ns = 0;
  std::optional<int> cpu;
  // A process may survive a crash that it has reported itself, or has a handler for.
  Danger danger = Danger::kNone;
  int signal = 0;
  bool signal_follows = false;  // It is told later, as the process dies.
  int signal_code = 0;
  bool handled = false;
  std::optional<int> exit_status;  // Of a process, or of a handler that has exited.
  bool frozen = false;
  std::string reason;
  v1::Trigger facts;  // Fields that only its kind has.
  std::uint64_t start_ns = 0;
  std::uint64_t registers_abi = 0;
  std::string registers;
  std::string stack;
  std::shared_ptr<void> reporter;          // A connection that is closed once the rings are copied.
  std::shared_ptr<Precaution> precaution;  // May be null.
};

}  // namespace itrace
