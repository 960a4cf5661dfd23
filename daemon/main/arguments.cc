#include "daemon/main/arguments.h"

#include <CLI/CLI.hpp>
#include <filesystem>

#include "lib/base/version.h"

namespace itrace {

std::variant<Arguments, int> parse_arguments(int argc, char** argv) {
  Arguments arguments;
  std::string config;
  CLI::App app{"The always-on flight recorder. Drive it with itracectl.", "itraced"};
  app.add_option("--config", config,
                 "Read FILE, and conf.d/*.toml beside it [/etc/itraced/itraced.toml]")
      ->type_name("FILE");
  app.add_option("--runtime-dir", arguments.runtime_dir, "Put the sockets in DIR [/run/itraced]")
      ->type_name("DIR");
  app.add_option("--state-dir", arguments.state_dir, "Keep snapshots in DIR [/var/lib/itraced]")
      ->type_name("DIR");
  app.add_flag("--external-keeper", arguments.external_keeper,
               "Neither start nor stop itraced-keeper, as under systemd");
  app.add_flag("--check-config", arguments.check_config, "Check the configuration, and exit");
  app.add_flag("--check-machine", arguments.check_machine,
               "The same, and check that this machine can record as it asks");
  app.set_version_flag("--version", std::string{"itraced "} + kVersion);
  app.footer("SIGHUP reloads the configuration. SIGTERM stops the daemon.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const auto absolute = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::absolute(path, ignored).string();
  };
  if (app.count("--config") != 0) arguments.config = absolute(config);
  arguments.runtime_dir = absolute(arguments.runtime_dir);
  arguments.state_dir = absolute(arguments.state_dir);
  return arguments;
}

}  // namespace itrace
