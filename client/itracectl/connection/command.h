// How a command of itracectl describes itself, and what it receives. This header is cheap to
// include: command_line.cc alone turns the descriptions into CLI11.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/error.h"
#include "lib/base/units.h"

namespace itrace::ctl {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitUsage = 2;

// The options that every command takes.
struct Globals {
  std::string socket;              // From --socket, ITRACE_SOCKET or the default.
  std::vector<std::string> hosts;  // Empty means the local daemon.
  std::string store;               // An object store, in place of any daemon.
  std::string certificate;
  std::string key;
  std::string ca;
  Duration timeout{};
  bool json = false;
};

struct Option {
  // "--last", "-o,--output", or "SOURCE" for a positional. Look it up by its last name.
  std::string names;
  std::string value_name;  // "DURATION". Empty for a flag or a positional.
  std::string help;
  bool required = false;
  bool repeats = false;
  std::vector<std::string> choices{};  // NOLINT(readability-redundant-member-init): optional.
};

struct Invocation {
  Globals globals;
  std::map<std::string, std::vector<std::string>> given;
  std::vector<std::string> rest;  // The words after "--", for a command that has a `rest_name`.

  bool has(const std::string& name) const { return given.contains(name); }
  // Empty if the option was not given.
  std::string value(const std::string& name) const;
  std::vector<std::string> values(const std::string& name) const;
  // Null if the option was not given; wrong usage if it is no duration.
  Result<std::optional<Duration>> duration(const std::string& name) const;
};

// NOLINTBEGIN(readability-redundant-member-init): the braces make these fields optional.
struct Command {
  std::string name;  // "show", or "trigger add" for a command in a group.
  std::string summary;
  std::string details{};  // Ends --help: explanation and examples.
  std::vector<Option> options{};
  std::string rest_name{};  // If set, the command takes words after "--".
  bool rest_is_optional = false;
  // Returns the exit status. A failure is printed for it, and exits with 1, or with 2 if it comes
  // from wrong_usage().
  std::function<Result<int>(const Invocation&)> run;
};
// NOLINTEND(readability-redundant-member-init)

// The Error::code of a mistake on the command line.
inline constexpr int kWrongUsage = -2;
Failure wrong_usage(std::string message, std::string remedy = {});
Failure wrong_usage(Error error);

// Prints "itracectl: ..." on stderr, made printable.
void complain(std::string_view message);

// Parses the command line, runs the command that it names, and returns the exit status.
int run_command_line(const std::vector<Command>& commands, int argc, char** argv);

}  // namespace itrace::ctl
