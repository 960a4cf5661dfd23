// itracectl status
#include <fmt/core.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/describe.h"
#include "client/itracectl/text/output.h"
#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

constexpr int kMaxLossesShown = 8;

Colour colour_of(const std::string& state) {
  if (state == "recording") return Colour::kGreen;
  return state == "disabled" || state == "unavailable" ? Colour::kDim : Colour::kYellow;
}

std::string describe_crash_detection(const v1::Status& status) {
  static const std::map<std::string, std::string> meanings{
      {"freeze", "frozen in the kernel at the fault"},
      {"notice", "reported by the kernel at the fault"},
      {"connector", "seen through the kernel's process events"},
      {"hook", "seen only through itrace-crash-hook"},
      {"off", "not caught"}};
  const auto found = meanings.find(status.crash_detection());
  const std::string& detail = status.crash_detection_detail();
  return (found == meanings.end() ? status.crash_detection() : found->second) +
         (detail.empty() ? "" : " (" + detail + ")");
}

std::string describe_history(const v1::Status& status) {
  std::vector<std::string> parts;
  for (const v1::SourceStatus& source : status.sources()) {
    if (!source.rings().empty())
      parts.push_back(format_ns(source.history_ns()) + " of " + source.name());
  }
  return parts.empty() ? "none" : "the last " + join(parts, ", ");
}

std::string overview(const v1::Status& status) {
  const v1::MemoryStatus& memory = status.memory();
  const v1::StoreStatus& store = status.store();
  std::string text = field("State", {status.state(), colour_of(status.state())});
  if (status.has_paused_until()) {
    text += field("Until", format_time_and_age(status.paused_until().seconds()));
  }
  if (status.has_recording_since()) {
    text += field("Started", format_time_and_age(status.recording_since().seconds()) +
                                 (status.adopted() ? ", kept through a restart" : ""));
  }
  text += field("History", describe_history(status));
  if (const v1::HistoryStatus& history = status.history(); history.has_since())
    text += field(
        "Long History",
        fmt::format("since {}, {}{}", format_time_and_age(history.since().seconds()),
                    format_size(history.size_bytes()), history.enabled() ? "" : "; turned off"));
  text +=
      field("Daemon",
            fmt::format("itraced {} on {}, pid {}, {}", status.host().itraced_version(),
                        status.host().hostname(), status.pid(),
                        status.keeper_pid() == 0 ? "no keeper"
                                                 : fmt::format("keeper {}", status.keeper_pid())));
  text += field("Crashes", describe_crash_detection(status));
  text +=
      field("Memory", fmt::format("{} in rings, of at most {}", format_size(memory.ring_bytes()),
                                  format_size(memory.limit_bytes())));
  text += field("Store",
                fmt::format("{} in {}, {} of at most {}", count_of(store.snapshots(), "snapshot"),
                            store.path(), format_size(store.size_bytes()),
                            format_size(store.max_size_bytes())));
  if (const auto failed = status.counters().snapshots_failed(); failed > 0) {
    text += field("Not saved", {count_of(failed, "snapshot"), Colour::kRed});
  }
  for (const std::string& warning : status.warnings()) {
    text += field("Warning", {warning, Colour::kYellow});
  }
  return text;
}

std::string source_table(const v1::Status& status) {
  Table table{{"SOURCE", "STATE", "CPUS", ">PER CPU", ">HISTORY", "NOTES"}};
  for (const v1::SourceStatus& source : status.sources()) {
    std::vector<int> cpus;
    for (const v1::RingStatus& ring : source.rings()) cpus.push_back(static_cast<int>(ring.cpu()));
    std::sort(cpus.begin(), cpus.end());
    table.add({source.name(),
               {source.state(), colour_of(source.state())},
               format_cpu_list(cpus),
               cpus.empty() ? "" : format_size(source.buffer_per_cpu()),
               cpus.empty() ? "" : format_ns(source.history_ns()),
               source.detail()});
  }
  return table.text();
}

std::string privacy_table(const v1::Status& status) {
  Table table{{"PRIVACY", "RULE", ">MATCHED", ">RUNNING"}};
  for (const v1::PrivacyRule& rule : status.privacy_rules()) {
    table.add(
        {rule.list(),
         rule.match(),
         {std::to_string(rule.matched()), rule.matched() == 0 ? Colour::kYellow : Colour::kPlain},
         std::to_string(rule.running())});
  }
  return table.text();
}

std::string destination_table(const v1::Status& status) {
  Table table{{"DESTINATION", ">WAITING", ">OLDEST", ">SENT", ">GIVEN UP", "PROBLEM"}};
  for (const v1::DestinationStatus& each : status.destinations()) {
    const std::chrono::seconds age{std::max<std::int64_t>(
        status.clock().wall().seconds() - each.waiting_since().seconds(), 0)};
    table.add(
        {each.name(),
         std::to_string(each.waiting()),
         each.has_waiting_since() ? format_duration(age) : "",
         std::to_string(each.sent()),
         {std::to_string(each.dropped()), each.dropped() != 0 ? Colour::kRed : Colour::kPlain},
         {each.problem(), Colour::kYellow}});
  }
  return table.text();
}

std::string gap_table(const v1::Status& status) {
  Table table{{">GAP BEGAN", ">LASTED", "CAUSE"}};
  const std::uint64_t now = status.clock().perf_ns();
  for (int index = std::max(0, status.losses_size() - kMaxLossesShown);
       index < status.losses_size(); ++index) {
    const v1::Loss& loss = status.losses(index);
    const std::uint64_t start = loss.start_ns();
    std::string lasted = loss.end_ns() == 0 ? "ongoing" : "";
    if (start != 0 && loss.end_ns() > start) lasted = format_ns(loss.end_ns() - start);
    table.add({start == 0 || start > now ? "" : format_ns(now - start) + " ago", lasted,
               describe_loss(loss)});
  }
  return table.text();
}

Result<Report> show_status(Client& client) {
  ITRACE_TRY(status, client.status());
  std::string text = overview(status) + "\n" + source_table(status);
  if (!status.triggers().empty()) text += "\n" + trigger_table(status.triggers());
  if (!status.destinations().empty()) text += "\n" + destination_table(status);
  if (!status.privacy_rules().empty()) text += "\n" + privacy_table(status);
  if (!status.losses().empty()) text += "\n" + gap_table(status);
  return report(status, text);
}

}  // namespace

Command status_command() {
  return {
      .name = "status",
      .summary = "Show what is being recorded, and how much history is held",
      .details = "HISTORY is how far back a snapshot taken now would reach on every CPU.",
      .run = [](const Invocation& given) { return on_each_daemon(given.globals, show_status); }};
}

}  // namespace itrace::ctl
