// itracectl pause, resume, lend and watch
#include <fmt/core.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/output.h"
#include "lib/base/child.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

// As in a shell.
constexpr int kExitCannotRun = 126;
constexpr int kExitNotFound = 127;

Result<int> pause_recording(const Invocation& given) {
  v1::PauseRequest request;
  ITRACE_TRY(duration, given.duration("--for"));
  if (duration) set_duration(*request.mutable_duration(), *duration);
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(status, client.pause(request));
    return report(
        status, fmt::format("Recording is paused until {}.\n",
                            status.has_paused_until() ? format_time(status.paused_until().seconds())
                                                      : "\"itracectl resume\""));
  });
}

Result<int> resume_recording(const Invocation& given) {
  return on_each_daemon(given.globals, [](Client& client) -> Result<Report> {
    ITRACE_TRY(status, client.resume());
    return report(status, fmt::format("The recorder is {}.\n", printable(status.state())));
  });
}

Result<int> lend(const Invocation& given) {
  ITRACE_TRY(client, Client::connect(given.globals));
  Result<int> status;
  const auto borrower = [&](const v1::LendResponse& loan) {
    // Standard output is the command's.
    if (given.globals.json) {
      std::fputs(to_json(loan, JsonStyle::kOneLine).c_str(), stderr);
    } else if (!loan.released()) {
      complain("the daemon was not using Intel PT, so there was nothing to free");
    }
    status = run_child(given.rest);
  };
  ITRACE_CHECK(client.lend(borrower, [] {
    complain("the daemon has ended the loan, and may take Intel PT back whenever it is free");
  }));
  if (status) return status;
  complain(status.error().describe());
  return status.error().code == ENOENT ? kExitNotFound : kExitCannotRun;
}

std::string event_line(const v1::Event& event) {
  const std::string& kind = event.kind();
  Colour colour = Colour::kPlain;
  if (kind == "snapshot_created") colour = Colour::kGreen;
  if (kind == "loss" || kind == "events_dropped") colour = Colour::kYellow;
  if (kind == "snapshot_failed") colour = Colour::kRed;
  return fmt::format("{}  {}  {}\n", format_time(event.time().seconds()),
                     paint(fmt::format("{:<18}", printable(kind)), colour),
                     printable(event.message()));
}

Result<int> watch(const Invocation& given) {
  const bool json = given.globals.json;
  const bool several = given.globals.hosts.size() > 1;
  Globals globals = given.globals;
  globals.json = false;  // The events are all the output there is.
  return on_each_daemon(globals, [&](Client& client) -> Result<Report> {
    const std::string host = printable(client.host());
    const auto ready = [&] {
      fmt::print(stderr, "Watching {}. Press Ctrl-C to stop.\n", several ? host : "for events");
    };
    ITRACE_CHECK(client.watch(ready, [&](const v1::Event& event) -> Result<> {
      std::string line = json ? to_json(event, JsonStyle::kOneLine) : event_line(event);
      if (several && json) line.insert(1, "\"host\":" + json_string(client.host()) + ",");
      if (several && !json) line.insert(0, host + "  ");
      print(line);
      if (std::fflush(stdout) != 0) return fail_errno(errno, "writing the output");
      return {};
    }));
    return Report{};
  });
}

}  // namespace

Command pause_command() {
  return {.name = "pause",
          .summary = "Stop recording and triggers, keeping the history so far",
          .details = "Needs root. Snapshots can still be taken of what was recorded before.",
          .options = {{"--for", "DURATION", "Resume by itself after this long, such as 10min"}},
          .run = pause_recording};
}

Command resume_command() {
  return {.name = "resume",
          .summary = "Record again after a pause",
          .details = "Needs root.",
          .run = resume_recording};
}

Command lend_command() {
  return {
      .name = "lend",
      .summary = "Free Intel PT for as long as a command runs",
      .details =
          R"(Only one tool at a time can use Intel PT. Give the command after "--". The daemon takes PT back
when the command ends, or if itracectl is killed; the other sources record throughout. Needs root.
The exit status is the command's.

Example:
  itracectl lend -- perf record -e intel_pt//u ./program)",
      .rest_name = "COMMAND...",
      .run = lend};
}

Command watch_command() {
  return {.name = "watch",
          .summary = "Print snapshots, losses and changes of state as they happen",
          .details = "With --json, each event is one line.",
          .run = watch};
}

}  // namespace itrace::ctl
