// itracectl list
#include <fmt/core.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/since.h"
#include "client/itracectl/connection/fleet.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/output.h"

namespace itrace::ctl {
namespace {

Cell subject_of(const v1::Snapshot& snapshot) {
  if (snapshot.damaged()) return {"damaged: " + snapshot.damage(), Colour::kRed};
  const v1::Trigger& trigger = snapshot.trigger();
  std::string text = trigger.exe().empty() ? trigger.comm() : trigger.exe();
  if (!text.empty() && !trigger.reason().empty()) text += ": ";
  return text + trigger.reason();
}

std::string snapshot_table(const v1::ListSnapshotsResponse& found, bool of_fleet) {
  const auto number = [](auto value, bool known) { return known ? std::to_string(value) : ""; };
  Table table{{"ID", "TIME", "TRIGGER", ">PID", ">UID", "SIG", of_fleet ? "HOST" : ">SIZE",
               "EXE OR REASON", "SITE"}};
  for (const v1::Snapshot& snapshot : found.snapshots()) {
    const v1::Trigger& trigger = snapshot.trigger();
    table.add({snapshot.id(),
               snapshot.has_time() ? format_time(snapshot.time().seconds()) : "",
               trigger.kind() + (snapshot.pinned() ? " (pinned)" : ""),
               number(trigger.pid(), trigger.pid() != 0),
               number(trigger.uid(), trigger.has_uid()),
               {trigger.signal_name(), Colour::kRed},
               of_fleet ? snapshot.host().hostname() : format_size(snapshot.size_bytes()),
               subject_of(snapshot),
               snapshot.analysis().site()});
  }
  return table.text();
}

std::string bug_table(const v1::ListBugsResponse& found, bool of_fleet) {
  if (found.bugs().empty()) return "No crashes found.\n";
  std::vector<std::string> headings{"SIGNATURE", ">COUNT", "FIRST SEEN", "LAST SEEN",
                                    ">BUILDS",   "SIG",    "PROGRAM",    "SITE"};
  if (of_fleet) headings.insert(headings.begin() + 2, ">HOSTS");
  Table table{headings};
  for (const v1::Bug& bug : found.bugs()) {
    std::vector<Cell> row{bug.signature(),
                          std::to_string(bug.count()),
                          format_time(bug.first_seen().seconds()),
                          format_time(bug.last_seen().seconds()),
                          bug.build_ids().empty() ? "" : std::to_string(bug.build_ids_size()),
                          {bug.signal_name(), Colour::kRed},
                          bug.processes().empty() ? "" : bug.processes().rbegin()->comm(),
                          bug.site()};
    if (of_fleet) row.insert(row.begin() + 2, std::to_string(bug.hosts()));
    table.add(std::move(row));
  }
  return table.text() + (found.omitted() != 0
                             ? fmt::format("{} older ones are left out.\n", found.omitted())
                             : "");
}

Result<int> list_bugs(const Invocation& given, const v1::ListSnapshotsRequest& wanted) {
  v1::ListBugsRequest request;
  *request.mutable_match() = wanted.match();
  *request.mutable_since() = wanted.since();
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(found, client.list_bugs(request));
    return report(found, bug_table(found, false));
  });
}

Report as_list(const Globals& globals, const v1::ListSnapshotsResponse& found) {
  if (!found.snapshots().empty())
    return report(found, snapshot_table(found, !globals.store.empty()));
  if (globals.hosts.size() > 1) return report(found, "No snapshots found.\n");
  if (!globals.json) std::fputs("No snapshots found.\n", stderr);
  return report(found, "");
}

Result<int> list_fleet(const Invocation& given, const v1::ListSnapshotsRequest& request) {
  ITRACE_TRY(fleet, Fleet::open(given.globals));
  if (given.has("--group")) {
    ITRACE_TRY(bugs, fleet.list_bugs(request));
    return print_report(given.globals, report(bugs, bug_table(bugs, true)));
  }
  ITRACE_TRY(found, fleet.list(request));
  return print_report(given.globals, as_list(given.globals, found));
}

Result<int> list(const Invocation& given) {
  const bool of_fleet = !given.globals.store.empty();
  v1::ListSnapshotsRequest request;
  ITRACE_CHECK(set_match(*request.mutable_match(), given,
                         of_fleet ? Matcher::Of::kFleet : Matcher::Of::kCrashes));
  ITRACE_CHECK(set_time(given, "--since", [&] { return request.mutable_since(); }));
  if (of_fleet) return list_fleet(given, request);
  if (given.has("--group")) return list_bugs(given, request);
  return on_each_daemon(given.globals, [&](Client& client) {
    return client.list(request).map(std::bind_front(as_list, given.globals));
  });
}

}  // namespace

Command list_command() {
  return {
      .name = "list",
      .summary = "List snapshots, oldest first",
      .details =
          R"(A MATCH is tested against the process that fired the trigger or, where none did, against those in
the snapshot.

Examples:
  itracectl list nginx --since yesterday
  itracectl list 'unit=shop@*' --since "2h ago"
  itracectl list --group
  itracectl list signature=1-3fa9
  itracectl --store s3://crashes/fleet list --group --since today namespace=shop)",
      .options = {{"--since", "TIME", R"(Such as "2026-01-31 14:25", today or "2h ago")"},
                  {"--group", "", "One line for each bug, with the crashes that were not kept"},
                  {"MATCH", "", "Only those of these processes: FIELD=GLOB, or a pid, name or path",
                   false, true}},
      .run = list};
}

}  // namespace itrace::ctl
