// Runs a command's work on the local daemon, or on every --host at once, and prints the outcome.
#pragma once

#include "client/itracectl/connection/client.h"
#include "lib/base/match.h"

namespace itrace::ctl {

// What one daemon did, in both forms.
struct Report {
  std::string text;
  std::string json;
  // The members that this host's entry also gets when there are several: `, "file": "x"`.
  std::string extra_json{};  // NOLINT(readability-redundant-member-init): optional.
  // What went wrong after the result above was had.
  std::optional<Error> error{};  // NOLINT(readability-redundant-member-init): optional.
};

Report report(const google::protobuf::Message& result, std::string text);
// With its quotes.
std::string json_string(std::string_view text);

// With several hosts each gets a thread. Text is printed as each one finishes; JSON comes at the
// end, as {"hosts": [{"host": ..., "result" or "error": ...}]}. Any failure makes the status 1.
Result<int> on_each_daemon(const Globals& globals,
                           const std::function<Result<Report>(Client&)>& work);

// Prints the outcome of work that asked no daemon.
Result<int> print_report(const Globals& globals, const Report& outcome);

// Conversions from the command line to a request's fields.
void set_duration(google::protobuf::Duration& field, Duration duration);
// Wrong usage for a bad MATCH.
Result<> set_match(google::protobuf::RepeatedPtrField<std::string>& field,
                   const Invocation& invocation, Matcher::Of of = Matcher::Of::kProcesses);

}  // namespace itrace::ctl
