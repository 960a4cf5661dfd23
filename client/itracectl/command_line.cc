// Turns command descriptions into CLI11, which is slow to compile and so is included only here.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cstdio>

#include "client/itracectl/connection/command.h"
#include "lib/base/version.h"
#include "lib/bucket/address.h"

namespace itrace::ctl {
namespace {

constexpr const char* kFooter =
    R"(ID is a snapshot's id, a unique prefix of one, or "latest". SOURCE is an ID, a snapshot's folder,
an .itrace file, a perf.data file or an LLDB trace bundle. MATCH is FIELD=GLOB over pid, tid, comm,
exe, uid, unit, cgroup, container_id, pod_uid, pod, namespace, container and image, or a bare pid,
name or path.

Exit status: 0 done, 1 failed, 2 wrong usage. "itracectl COMMAND --help" describes a command.)";

std::vector<Option> global_options() {
  return {
      {"--socket", "PATH", "The daemon's socket [$ITRACE_SOCKET, /run/itraced/itraced.sock]"},
      {.names = "--host",
       .value_name = "HOST:PORT",
       .help = "Ask a remote daemon, over mutual TLS; may be repeated",
       .repeats = true},
      {"--store", "s3://BUCKET/PREFIX", "Read uploaded snapshots, with no daemon [$AWS_*]"},
      {"--cert", "FILE", "Your certificate, for --host [$ITRACE_CERT]"},
      {"--key", "FILE", "Its private key [$ITRACE_KEY]"},
      {"--ca", "FILE", "The authority that signed the hosts' certificates [$ITRACE_CA]"},
      {"--timeout", "DURATION", "Give up on a daemon that does not answer [2min]"},
      {"--json", "", "Print results as JSON"},
  };
}

bool is_positional(const Option& option) { return !option.names.starts_with('-'); }

std::string key_of(const Option& option) {
  return option.names.substr(option.names.rfind(',') + 1);
}

void add_options(CLI::App& app, const std::vector<Option>& options) {
  for (const Option& option : options) {
    if (!is_positional(option) && option.value_name.empty()) {
      app.add_flag(option.names)->description(option.help)->disable_flag_override();
      continue;
    }
    CLI::Option* added = app.add_option(option.names, CLI::callback_t{}, option.help);
    added->required(option.required);
    if (option.repeats) added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
    if (option.repeats && is_positional(option)) added->expected(-1)->allow_extra_args();
    if (!option.choices.empty()) added->check(CLI::IsMember(option.choices));
    added->option_text(is_positional(option) ? " " : option.value_name);
  }
}

void collect(const CLI::App& app, const std::vector<Option>& options, Invocation& invocation) {
  for (const Option& option : options) {
    const CLI::Option* parsed = app.get_option(key_of(option));
    if (parsed->count() > 0) invocation.given[key_of(option)] = parsed->results();
  }
}

// Adds a command, and the group that it belongs to if that is new.
CLI::App* add_command(CLI::App& app, const Command& command) {
  CLI::App* parent = &app;
  const std::size_t space = command.name.find(' ');
  if (space != std::string::npos) {
    const std::string group = command.name.substr(0, space);
    const auto known =
        app.get_subcommands([&](const CLI::App* other) { return other->get_name() == group; });
    parent = known.empty() ? app.add_subcommand(group, "Add, list or remove " + group + "s")
                           : known.front();
    parent->footer("");
  }
  CLI::App* added = parent->add_subcommand(command.name.substr(space + 1), command.summary);
  added->footer(command.details + (command.details.empty() ? "" : "\n\n") +
                "\"itracectl --help\" lists the options of every command, such as --json.");
  add_options(*added, command.options);
  return added;
}

Result<Globals> read_globals(const Invocation& invocation) {
  const auto setting = [&](const std::string& name, const char* variable, const char* fallback) {
    if (invocation.has(name)) return invocation.value(name);
    const char* value = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): one thread.
    return std::string{value != nullptr && *value != '\0' ? value : fallback};
  };
  if (invocation.has("--socket") && invocation.has("--host")) {
    return wrong_usage("--socket and --host exclude each other");
  }
  if (invocation.has("--store")) {
    if (invocation.has("--socket") || invocation.has("--host"))
      return wrong_usage("--store excludes --socket and --host");
    if (const auto address = BucketAddress::parse(invocation.value("--store")); !address)
      return wrong_usage("--store: " + address.error().message, address.error().remedy);
  }
  ITRACE_TRY(timeout, invocation.duration("--timeout"));
  return Globals{.socket = setting("--socket", "ITRACE_SOCKET", "/run/itraced/itraced.sock"),
                 .hosts = invocation.values("--host"),
                 .store = invocation.value("--store"),
                 .certificate = setting("--cert", "ITRACE_CERT", ""),
                 .key = setting("--key", "ITRACE_KEY", ""),
                 .ca = setting("--ca", "ITRACE_CA", ""),
                 .timeout = timeout.value_or(std::chrono::minutes{2}),
                 .json = invocation.has("--json")};
}

Result<int> run(const Command& command, Invocation& invocation) {
  if (command.rest_name.empty() != invocation.rest.empty() && !command.rest_is_optional) {
    const std::string help = "see itracectl " + command.name + " --help";
    if (command.rest_name.empty()) return wrong_usage("nothing may follow \"--\" here", help);
    return wrong_usage(command.name + " needs \"-- " + command.rest_name + "\"", help);
  }
  ITRACE_TRY(globals, read_globals(invocation));
  invocation.globals = std::move(globals);
  ITRACE_TRY(status, command.run(invocation));
  if (std::fflush(stdout) != 0) return fail_errno(errno, "writing the output");
  if (std::ferror(stdout) != 0) return fail(EIO, "the output could not be written");
  return status;
}

// "itracectl trigger add": as far as the command line was understood.
std::string chosen_path(const CLI::App& app) {
  std::string path = app.get_name();
  for (auto chosen = app.get_subcommands(); !chosen.empty();
       chosen = chosen.front()->get_subcommands()) {
    path += " " + chosen.front()->get_name();
  }
  return path;
}

}  // namespace

int run_command_line(const std::vector<Command>& commands, int argc, char** argv) {
  CLI::App app{"Take, list and read the snapshots of itraced, the flight recorder.", "itracectl"};
  app.fallthrough()->require_subcommand(0, 1)->footer(kFooter);
  app.get_formatter()->column_width(26);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.group("Commands");
  app.set_version_flag("--version", std::string{"itracectl "} + kVersion);
  add_options(app, global_options());
  std::vector<CLI::App*> parsers;
  parsers.reserve(commands.size());
  for (const Command& command : commands) parsers.push_back(add_command(app, command));

  Invocation invocation;
  std::vector<std::string> words{argv + 1, argv + argc};
  if (const auto dashes = std::find(words.begin(), words.end(), "--"); dashes != words.end()) {
    invocation.rest.assign(dashes + 1, words.end());
    words.erase(dashes, words.end());
  }
  std::reverse(words.begin(), words.end());  // The order that CLI11 expects.
  try {
    app.parse(words);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(std::string{error.what()} + "; see " + chosen_path(app) + " --help");
    return kExitUsage;
  }

  for (std::size_t index = 0; index < commands.size(); ++index) {
    if (!parsers[index]->parsed()) continue;
    collect(app, global_options(), invocation);
    collect(*parsers[index], commands[index].options, invocation);
    const Result<int> status = run(commands[index], invocation);
    if (status) return *status;
    complain(status.error().describe());
    return status.error().code == kWrongUsage ? kExitUsage : kExitFailed;
  }
  std::fputs(app.help().c_str(), stderr);
  return kExitUsage;
}

}  // namespace itrace::ctl
