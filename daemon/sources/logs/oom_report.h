// The OOM killer's report. It alone says whose limit it was, and how large everybody was then.
#pragma once

#include <optional>
#include <string_view>

#include "itrace/v1/snapshot.pb.h"

namespace itrace {

// `log` is as syslog(2) gives it. Null if it has no report of this victim.
std::optional<v1::OutOfMemory> read_oom_report(std::string_view log, std::int32_t pid,
                                               std::int32_t tid);

}  // namespace itrace
