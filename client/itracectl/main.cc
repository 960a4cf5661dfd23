#include "client/itracectl/commands.h"

int main(int argc, char** argv) {
  namespace ctl = itrace::ctl;
  const std::vector<ctl::Command> commands{
      // Snapshots.

      // Reading them.

      // Exporting them.
      ctl::export_command(),

      // The recorder.

      // Diagnosis.
  };
  return ctl::run_command_line(commands, argc, argv);
}
