// itracectl info
#include <fmt/core.h>

#include <map>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/fleet.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/describe.h"
#include "client/itracectl/text/output.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"

namespace itrace::ctl {
namespace {

constexpr std::size_t kMaxListed = 20;

template <typename Strings>
std::string joined(const Strings& words) {
  return join({words.begin(), words.end()}, " ");
}

std::string listed(std::string_view label, const std::vector<std::string>& lines) {
  std::string text;
  for (std::size_t index = 0; index < std::min(lines.size(), kMaxListed); ++index) {
    text += field(index == 0 ? label : "", {lines[index], Colour::kYellow});
  }
  if (lines.size() > kMaxListed) {
    text += field("", fmt::format("and {} more; --json lists all", lines.size() - kMaxListed));
  }
  return lines.empty() ? field(label, "none") : text;
}

std::string both(const std::string& name, const std::string& id) {
  return name.empty() || id.empty() ? name + id : fmt::format("{} ({})", name, id);
}

std::string about_process(const v1::Snapshot& snapshot) {
  const v1::Trigger& trigger = snapshot.trigger();
  if (trigger.pid() == 0) return {};
  std::string process = fmt::format("{} ({})", trigger.pid(), trigger.comm());
  if (trigger.namespace_pid() != 0 && trigger.namespace_pid() != trigger.pid()) {
    process += fmt::format(", {} in its namespace", trigger.namespace_pid());
  }
  std::string text = field("PID", {process, Colour::kBold});
  if (trigger.tid() != 0 && trigger.tid() != trigger.pid()) {
    text += field("TID", std::to_string(trigger.tid()));
  }
  if (trigger.has_uid()) text += field("UID", std::to_string(trigger.uid()));
  if (trigger.signal() != 0) {
    text += field("Signal", {fmt::format("{} ({}){}", trigger.signal(), trigger.signal_name(),
                                         trigger.handled() ? ", handled by the program" : ""),
                             Colour::kRed});
  }
  if (trigger.has_exit_status())
    text += field("Exit Status", std::to_string(trigger.exit_status()));
  text += field("Condition", trigger.condition());
  if (trigger.has_cpu()) {
    text += field(
        "CPU", fmt::format("{}{}", trigger.cpu(), trigger.frozen() ? ", frozen at the fault" : ""));
  }
  text += field("Command Line", joined(trigger.command_line())) +
          field("Executable", trigger.exe()) + field("Control Group", trigger.cgroup()) +
          field("Unit", trigger.unit()) + field("User Unit", trigger.user_unit()) +
          field("Site", snapshot.analysis().site()) +
          field("Signature", snapshot.analysis().signature()) +
          field("Withheld", trigger.memory_withheld()) + field("Namespace", trigger.namespace_()) +
          field("Pod", both(trigger.pod(), trigger.pod_uid())) +
          field("Container", both(trigger.container(), trigger.container_id())) +
          field("Image", trigger.image());
  if (trigger.kind() == TriggerKind::kCrash && !trigger.has_exit_status()) {
    std::string boot = snapshot.host().boot_id();
    std::erase(boot, '-');
    text += field("Core Dump", fmt::format("coredumpctl info {}{}", trigger.pid(),
                                           boot.empty() ? "" : " _BOOT_ID=" + boot));
  }
  return text;
}

std::string describe_selection(const v1::Selection& selection) {
  std::vector<std::string> parts;
  if (!selection.scope().empty()) parts.push_back("scope " + selection.scope());
  if (!selection.match().empty()) parts.push_back(joined(selection.match()));
  if (!selection.cpus().empty()) {
    parts.push_back("CPUs " + format_cpu_list({selection.cpus().begin(), selection.cpus().end()}));
  }
  if (selection.last_ns() != 0) parts.push_back("the last " + format_ns(selection.last_ns()));
  if (selection.has_until()) parts.push_back("up to " + format_time(selection.until().seconds()));
  if (selection.after_ns() != 0) parts.push_back(format_ns(selection.after_ns()) + " after");
  return join(parts, ", ");
}

std::string about_snapshot(const v1::Snapshot& snapshot) {
  const v1::Trigger& trigger = snapshot.trigger();
  const v1::Host& host = snapshot.host();
  const bool named = !trigger.name().empty() && trigger.name() != trigger.kind();
  std::string text = field("ID", {snapshot.id(), Colour::kBold});
  if (snapshot.damaged()) text += field("Damaged", {snapshot.damage(), Colour::kRed});
  if (snapshot.has_time()) text += field("Time", format_time_and_age(snapshot.time().seconds()));
  text += field("Trigger", trigger.kind() + (named ? " (" + trigger.name() + ")" : "")) +
          field("Reason", trigger.reason()) + field("Asked By", trigger.requested_by()) +
          about_process(snapshot) + field("Selection", describe_selection(snapshot.selection())) +
          field("Correlation", snapshot.correlation_id());
  if (snapshot.has_host()) {
    text += field("Host", fmt::format("{}, Linux {}, {}", host.hostname(), host.kernel_release(),
                                      count_of(host.cpu_count(), "CPU")));
  }
  return text + field("Storage", fmt::format("{} ({}{}{})", snapshot.path(),
                                             format_size(snapshot.size_bytes()),
                                             snapshot.redacted() ? ", redacted"
                                             : snapshot.pinned() ? ", pinned"
                                                                 : "",
                                             snapshot.root_only() ? ", for root alone" : ""));
}

std::string about_contents(const v1::Snapshot& snapshot) {
  const std::uint64_t origin = origin_of(snapshot);
  std::vector<std::string> losses;
  for (const v1::Loss& loss : snapshot.losses()) {
    losses.push_back(describe_loss(loss));
    if (loss.start_ns() == 0) continue;
    losses.back() += ", from " + format_offset(loss.start_ns(), origin);
    if (loss.end_ns() != 0) losses.back() += " to " + format_offset(loss.end_ns(), origin);
  }
  std::vector<std::string> missing;
  for (const auto& code : snapshot.missing_code()) {
    missing.push_back(code.path() + ": " + code.reason());
  }
  return field("Holds", count_of(static_cast<std::size_t>(snapshot.processes_size()), "process") +
                            " and " +
                            count_of(static_cast<std::size_t>(snapshot.code_size()), "code file")) +
         listed("Losses", losses) + listed("Missing Code", missing) + "\n" +
         draw_coverage(snapshot);
}

Report describe(const v1::Snapshot& snapshot) {
  const bool unreadable = snapshot.damaged() && snapshot.coverage().empty();
  return report(snapshot, about_snapshot(snapshot) + (unreadable ? "" : about_contents(snapshot)));
}

Result<int> info(const Invocation& given) {
  const std::string id = given.has("ID") ? given.value("ID") : "latest";
  if (given.globals.store.empty())
    return on_each_daemon(given.globals,
                          [&](Client& client) { return client.get(id).map(describe); });
  ITRACE_TRY(fleet, Fleet::open(given.globals));
  ITRACE_TRY(stored, fleet.get(id));
  return print_report(given.globals, describe(stored.snapshot()));
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .summary = "Describe a snapshot: its cause, the time it covers, and what it lacks",
          .details =
              "Each source's bars have a time axis of their own, on which 0 is the trigger. An x\n"
              "marks a loss, and \"wrapped\" means that older history had been overwritten.",
          .options = {{"ID", "", "An id, a unique prefix of one, or \"latest\" (the default)"}},
          .run = info};
}

}  // namespace itrace::ctl
