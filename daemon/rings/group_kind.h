// What a group of events is for.
#pragma once

#include <cstdint>
#include <string_view>

namespace itrace {

// The numbers are stored in the state file, and the names in manifests. Groups are opened in this
// order.
enum class GroupKind : std::uint32_t {
  kSideband = 0,  // Forks, names, mappings and cgroups, in a ring that is drained.
  kNotices = 1,   // Fatal signals and OOM kills, likewise.
  kHandled = 2,   // Signals that a program handles; only while a trigger asks for them.
  kScheduler = 3,
  kSampling = 4,
  kPt = 5,
  kDumps = 6,    // The reports of the dump watch, in a ring that is drained.
  kThreads = 7,  // What dying processes leave, in a ring that is overwritten and read in place.
  kWaits = 8,
  kRuntimes = 9,
  kRepeats = 10,  // The notices of crash loops, which would crowd out the others.
};

// Empty for a number that this release does not know.
constexpr std::string_view name_of(GroupKind kind) {
  switch (kind) {
    case GroupKind::kSideband:
      return "sideband";
    case GroupKind::kNotices:
    case GroupKind::kHandled:
    case GroupKind::kRepeats:
      return "triggers";
    case GroupKind::kScheduler:
      return "scheduler";
    case GroupKind::kSampling:
      return "sampling";
    case GroupKind::kPt:
      return "pt";
    case GroupKind::kDumps:
      return "dump_watch";
    case GroupKind::kThreads:
      return "threads";
    case GroupKind::kWaits:
      return "waits";
    case GroupKind::kRuntimes:
      return "runtimes";
  }
  return {};
}

// Whether each of its records is an incident.
constexpr bool is_notices(GroupKind kind) {
  return kind == GroupKind::kNotices || kind == GroupKind::kHandled || kind == GroupKind::kRepeats;
}

}  // namespace itrace
