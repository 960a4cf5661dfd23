// The kinds of things that a manifest names. It stores their names, which therefore never change,
// and a later release may have added others.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

namespace itrace {

// Those that a trigger can be set on come before kManual.
enum class TriggerKind : std::uint8_t {
  kCrash,
  kOom,
  kFunction,
  kRequest,
  kStall,
  kPressure,
  kExit,
  kManual,
  kReconfigure
};

constexpr std::string_view name_of(TriggerKind kind) {
  switch (kind) {
    case TriggerKind::kCrash:
      return "crash";
    case TriggerKind::kOom:
      return "oom";
    case TriggerKind::kFunction:
      return "function";
    case TriggerKind::kRequest:
      return "request";
    case TriggerKind::kStall:
      return "stall";
    case TriggerKind::kPressure:
      return "pressure";
    case TriggerKind::kExit:
      return "exit";
    case TriggerKind::kManual:
      return "manual";
    case TriggerKind::kReconfigure:
      return "reconfigure";
  }
  return {};
}

inline constexpr auto kDetectedKinds = [] {
  std::array<TriggerKind, static_cast<std::size_t>(TriggerKind::kManual)> kinds{};
  for (std::size_t index = 0; index < kinds.size(); ++index)
    kinds[index] = static_cast<TriggerKind>(index);
  return kinds;
}();

// Whose history a trigger saves, from the narrowest.
enum class Scope : std::uint8_t { kProcess, kCgroup, kMachine };

constexpr std::string_view name_of(Scope scope) {
  constexpr std::array<std::string_view, 3> kNames{"process", "cgroup", "machine"};
  return kNames.at(static_cast<std::size_t>(scope));
}

enum class LossReason : std::uint8_t {
  kLostRecords,
  kCpuOffline,
  kSuspend,
  kStalled,
  kPaused,
  kLent,
  kUnavailable,
  kFrozen,
  kSnapshot,
  kReconfigured,
  kFreshStart,
  kPrivacy,
  kPartial,
  kTableFull,
  kGuest,
  kNoRoom,
  kDamaged,  // Found by a reader, and never stored.
};

constexpr std::string_view name_of(LossReason reason) {
  constexpr std::array<std::string_view, 17> kNames{
      "lost_records", "cpu_offline", "suspend",  "stalled",      "paused",      "lent",
      "unavailable",  "frozen",      "snapshot", "reconfigured", "fresh_start", "privacy",
      "partial",      "table_full",  "guest",    "no_room",      "damaged"};
  static_assert(kNames.size() == static_cast<std::size_t>(LossReason::kDamaged) + 1);
  return kNames.at(static_cast<std::size_t>(reason));
}

// For comparing what a manifest says.
constexpr bool operator==(std::string_view name, TriggerKind kind) { return name == name_of(kind); }
constexpr bool operator==(std::string_view name, Scope scope) { return name == name_of(scope); }
constexpr bool operator==(std::string_view name, LossReason reason) {
  return name == name_of(reason);
}

// Null for a name that this release does not know.
template <typename Kind>
constexpr std::optional<Kind> kind_named(std::string_view name, Kind last) {
  for (std::uint8_t number = 0; number <= static_cast<std::uint8_t>(last); ++number) {
    if (name == Kind{number}) return Kind{number};
  }
  return std::nullopt;
}

// The stops that every snapshot and crash cause, which are normally very short.
constexpr bool is_blink(std::string_view reason) {
  return reason == LossReason::kSnapshot || reason == LossReason::kFrozen;
}

}  // namespace itrace
