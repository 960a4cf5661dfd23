// itracectl snapshot, pin and unpin
#include <fmt/core.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/since.h"
#include "client/itracectl/connection/download.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/output.h"
#include "lib/base/text.h"
#include "lib/snapshot/coverage.h"

namespace itrace::ctl {
namespace {

Option id_option() {
  return {.names = "ID",
          .value_name = {},
          .help = "An id, a unique prefix of one, or \"latest\"",
          .required = true};
}

std::string new_correlation_id() {
  std::array<std::uint8_t, 12> random{};
  std::ignore = ::getrandom(random.data(), random.size(), 0);  // Cannot fail at this size.
  return to_hex(random);
}

Result<v1::TakeSnapshotRequest> take_request(const Invocation& given) {
  v1::TakeSnapshotRequest request;
  request.set_reason(valid_utf8(given.value("--reason")));
  ITRACE_TRY(last, given.duration("--last"));
  ITRACE_TRY(after, given.duration("--after"));
  if (last == Duration::zero()) return wrong_usage("--last 0 would keep nothing");
  if (last) set_duration(*request.mutable_last(), *last);
  if (last && (given.has("--from") || given.has("--to")))
    return wrong_usage("--last counts back from now, and excludes --from and --to");
  ITRACE_CHECK(set_time(given, "--from", [&] { return request.mutable_since(); }));
  ITRACE_CHECK(set_time(given, "--to", [&] { return request.mutable_until(); }));
  if (after) set_duration(*request.mutable_after(), *after);
  const auto cpus = parse_cpu_list(given.value("--cpus"));
  if (!cpus) return wrong_usage("--cpus: " + cpus.error().message, cpus.error().remedy);
  if (given.has("--cpus") && cpus->empty()) return wrong_usage("--cpus names no CPU");
  for (const int cpu : *cpus) request.add_cpus(static_cast<std::uint32_t>(cpu));
  ITRACE_CHECK(set_match(*request.mutable_match(), given));
  if (given.globals.hosts.size() > 1) request.set_correlation_id(new_correlation_id());
  return request;
}

// A remote host chose the id, so it gets no say in where the file goes.
std::string file_for(const std::string& folder, const std::string& host, const std::string& id) {
  std::string name = host + "-" + id;
  for (char& letter : name) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 && letter != '.') letter = '-';
  }
  return fmt::format("{}/{}.itrace", folder, name);
}

Result<> make_folder(const std::string& path) {
  if (names_stdout(path)) return wrong_usage("with several hosts, -o names a folder");
  if ((::mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) &&
      ::access((path + "/.").c_str(), W_OK) == 0) {
    return {};
  }
  const int cause = errno;
  return fail_errno(cause, "cannot write in " + path, "with several hosts, -o names a folder");
}

// Fetches a new snapshot to `file`, and adds the outcome to its report.
void fetch(Client& client, const v1::Snapshot& snapshot, const std::string& file, Report& outcome) {
  const auto saved = download_to_file(client, snapshot.id(), file);
  if (!saved) {
    outcome.error = fail_in("the snapshot was taken, but not fetched", saved.error()).value();
  } else if (!names_stdout(file)) {
    outcome.extra_json = ", \"file\": " + json_string(saved->file);
    fmt::print(stderr, "Saved {} ({}).\n", printable(saved->file), format_size(saved->bytes));
  }
  if (names_stdout(file)) outcome.text = outcome.json = "";
}

Result<int> take(const Invocation& given) {
  ITRACE_TRY(request, take_request(given));
  const bool several = given.globals.hosts.size() > 1;
  if (given.has("--no-fetch") && given.has("--output")) {
    return wrong_usage("--no-fetch and -o exclude each other");
  }
  const bool fetches = given.has("--output") || (several && !given.has("--no-fetch"));
  const std::string output = given.has("--output") ? given.value("--output") : ".";
  if (fetches) ITRACE_CHECK(several ? make_folder(output) : check_destination(output));
  if (several) fmt::print(stderr, "Correlation id: {}\n", request.correlation_id());

  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(snapshot, client.take(request));
    const std::string id = printable(snapshot.id());
    Report outcome = report(snapshot, id + "\n");
    if (const std::string text = describe_shortfall(snapshot); !text.empty()) {
      complain(several ? client.host() + ": " + text : text);
    }
    if (fetches) {
      fetch(client, snapshot, several ? file_for(output, client.host(), id) : output, outcome);
    } else if (!several && !given.globals.json) {
      fmt::print(stderr, "Saved {} in {}\n", format_size(snapshot.size_bytes()),
                 printable(snapshot.path()));
    }
    return outcome;
  });
}

Result<int> pin(bool pinned, const Invocation& given) {
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(snapshot, client.pin(given.value("ID"), pinned));
    return report(snapshot, fmt::format("{} {}.\n", pinned ? "Pinned" : "Unpinned",
                                        printable(snapshot.id())));
  });
}

}  // namespace

Command snapshot_command() {
  return {
      .name = "snapshot",
      .summary = "Save the recent past, and print the snapshot's id",
      .details =
          R"(What --last or --from asks for beyond the rings comes from the long history, which is coarser.
With several --host, all take a snapshot at once, under one correlation id, and the results are
fetched into the folder that -o names, or the current one.

Examples:
  itracectl snapshot --reason "checkout is slow"
  itracectl snapshot --last 2s --after 500ms unit=shop.service -o shop.itrace
  itracectl --host web1:7464 --host web2:7464 snapshot -o incident)",
      .options = {{"--reason", "TEXT", "A note to keep with the snapshot"},
                  {"--last", "DURATION", "Keep this much history, such as 250ms or 10min"},
                  {"--from", "TIME",
                   R"(Keep the history since then, such as 14:25 or "10min ago")"},
                  {"--to", "TIME", "And up to then, from the long history alone"},
                  {"--after", "DURATION", "Let sampling and scheduling run on for this long"},
                  {"--cpus", "LIST", "Keep only these CPUs, such as 0-3,8"},
                  {"-o,--output", "FILE", "Also fetch it as an .itrace file; - is stdout"},
                  {"--no-fetch", "", "With several hosts, leave the snapshots where they are"},
                  {"MATCH", "", "Keep only these processes: FIELD=GLOB, or a pid, name or path",
                   false, true}},
      .run = take};
}

Command pin_command() {
  return {.name = "pin",
          .summary = "Protect a snapshot from the store's limits on size and age",
          .details = "Needs root.",
          .options = {id_option()},
          .run = std::bind_front(pin, true)};
}

Command unpin_command() {
  return {.name = "unpin",
          .summary = "Let the store evict a pinned snapshot again",
          .details = "Needs root.",
          .options = {id_option()},
          .run = std::bind_front(pin, false)};
}

}  // namespace itrace::ctl
