// What may be kept of a snapshot's messages.
#pragma once

#include "itrace/v1/details.pb.h"
#include "itrace/v1/history.pb.h"
#include "itrace/v1/report.pb.h"
#include "itrace/v1/snapshot.pb.h"

namespace itrace::redact {

// In the place of the machine's name.
inline constexpr const char* kNoHost = "redacted";

v1::Snapshot public_part(const v1::Snapshot& manifest);
v1::Details public_part(const v1::Details& details);
v1::History public_part(const v1::History& history);
// The diagnosis of a discreet report, and with `with_calls` its last calls.
v1::Report findings_of(const v1::Report& report, bool with_calls);

}  // namespace itrace::redact
