// The daemon's command line.
#pragma once

#include <optional>
#include <string>
#include <variant>

namespace itrace {

struct Arguments {
  std::optional<std::string> config;  // All paths are absolute.
  std::string runtime_dir = "/run/itraced";
  std::string state_dir = "/var/lib/itraced";
  bool check_config = false;
  bool check_machine = false;
  bool external_keeper = false;
};

// The arguments, or the status to exit with once help or an error has been printed.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

}  // namespace itrace
