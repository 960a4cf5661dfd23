// From facts about a machine to what it can record, and how to fix what it cannot.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/itracectl/doctor/machine.h"

namespace itrace::ctl {

// kLimited: recording works, without this part. kUnknown: it could not be tried.
enum class Verdict { kOk, kLimited, kFailed, kUnknown };

struct Finding {
  std::string name;
  Verdict verdict = Verdict::kOk;
  std::string detail;
  std::string remedy{};  // NOLINT(readability-redundant-member-init): optional.
};

// What a running daemon says of itself, in the words of its Status.
struct DaemonReport {
  struct Source {
    std::string state;
    std::string detail;
    std::vector<int> cpus;
  };

  int pid = 0;
  std::string version;
  std::string state;
  bool has_keeper = false;
  std::map<std::string, Source> sources;
  std::string crash_detection;
  std::string crash_detection_detail;
  std::vector<std::string> warnings;

  bool records(const std::string& source) const;
};

// A daemon's word counts for more than a probe, which has only this user's privileges. Without a
// daemon, `why_no_daemon` says what asking for one gave.
std::vector<Finding> diagnose(const Machine& machine, const std::optional<DaemonReport>& daemon,
                              const std::string& why_no_daemon);

}  // namespace itrace::ctl
