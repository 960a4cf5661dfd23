// itracectl trigger add, list and remove
#include <fmt/core.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/describe.h"
#include "lib/base/text.h"
#include "lib/symbols/find_function.h"

namespace itrace::ctl {
namespace {

// The position of the last KEY=VALUE with this key, or null.
std::string* find_setting(std::vector<std::string>& settings, const std::string& key) {
  const auto found = std::find_if(settings.rbegin(), settings.rend(), [&](const auto& setting) {
    return setting.starts_with(key + "=");
  });
  return found == settings.rend() ? nullptr : &*found;
}

std::string value_of(const std::string& setting) { return setting.substr(setting.find('=') + 1); }

// The daemon reads no symbols, so a function's name becomes offsets here.
Result<> resolve_function(std::vector<std::string>& settings) {
  std::string* binary = find_setting(settings, "binary");
  if (binary == nullptr) return {};
  const std::unique_ptr<char, void (*)(void*)> path{::realpath(value_of(*binary).c_str(), nullptr),
                                                    std::free};
  if (!path) {
    const int cause = errno;
    return fail_errno(cause, *binary, "give the path of a program or library");
  }
  if (!value_of(*binary).starts_with('/')) *binary = fmt::format("binary={}", path.get());
  const std::string* function = find_setting(settings, "function");
  if (function == nullptr) function = find_setting(settings, "symbol");
  if (function == nullptr || find_setting(settings, "offset") != nullptr) return {};
  ITRACE_TRY(entries, decode::find_function(path.get(), value_of(*function)));
  for (const auto& entry : entries) settings.push_back(fmt::format("offset={:#x}", entry.offset));
  return {};
}

Result<int> add(const Invocation& given) {
  std::vector<std::string> settings = given.values("SETTING");
  if (given.globals.hosts.empty()) ITRACE_CHECK(resolve_function(settings));
  v1::AddTriggerRequest request;
  request.set_name(valid_utf8(given.value("NAME")));
  for (const std::string& setting : settings) request.add_settings(valid_utf8(setting));
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(trigger, client.add_trigger(request));
    v1::ListTriggersResponse added;
    *added.add_triggers() = trigger;
    return report(trigger, trigger_table(added.triggers()));
  });
}

Result<int> list_triggers(const Invocation& given) {
  return on_each_daemon(given.globals, [](Client& client) -> Result<Report> {
    ITRACE_TRY(found, client.list_triggers());
    return report(found, trigger_table(found.triggers()));
  });
}

Result<int> remove_trigger(const Invocation& given) {
  return on_each_daemon(given.globals, [&](Client& client) -> Result<Report> {
    ITRACE_TRY(removed, client.remove_trigger(given.value("NAME")));
    return report(removed, fmt::format("Removed trigger {}.\n", printable(given.value("NAME"))));
  });
}

Option name_option() {
  return {.names = "NAME", .value_name = {}, .help = "The trigger's name", .required = true};
}

}  // namespace

Command trigger_add_command() {
  return {
      .name = "trigger add",
      .summary = "Add a trigger, until the daemon restarts",
      .details = R"(Needs root. The keys are those of a [trigger.NAME] table in the configuration:
  on=crash|oom|function|request|stall|pressure|exit
  match=MATCH                    Only for these processes; may be repeated
  scope=process|cgroup|machine   What the snapshot holds
  rate=3/min                     The most snapshots for each service
  after=DURATION                 Keep recording for so long first
  longer_than=1s                 For a stall: how long. For pressure: over what time
  state=disk,runnable            For a stall: also lock and sleep
  resource=memory threshold=20%  For pressure: also cpu and io
  signals=SIGKILL                For an exit: only these, and not any failure
  handled=true                   For a crash: also faults that the program handles itself
  binary=PATH function=NAME      For a function: C++ names work too

Examples:
  itracectl trigger add stuck on=stall state=lock longer_than=5s match=unit=shop.service
  itracectl trigger add slow on=function binary=/usr/bin/shop function=shop::Cart::time_out
  itracectl trigger add jvm on=crash handled=true match=unit=search.service)",
      .options = {name_option(),
                  {.names = "SETTING",
                   .value_name = {},
                   .help = "KEY=VALUE, as below",
                   .required = true,
                   .repeats = true}},
      .run = add};
}

Command trigger_list_command() {
  return {.name = "trigger list",
          .summary = "List the triggers, and how often each fired or was suppressed",
          .run = list_triggers};
}

Command trigger_remove_command() {
  return {.name = "trigger remove",
          .summary = "Remove a trigger, until the daemon restarts",
          .details = "Needs root.",
          .options = {name_option()},
          .run = remove_trigger};
}

}  // namespace itrace::ctl
