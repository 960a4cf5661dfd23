#include "client/itracectl/commands/commands.h"
#include "client/itracectl/doctor/doctor.h"

int main(int argc, char** argv) {
  namespace ctl = itrace::ctl;
  const std::vector<ctl::Command> commands{
      // Snapshots.
      ctl::snapshot_command(),
      ctl::list_command(),
      ctl::info_command(),
      ctl::get_command(),
      ctl::pin_command(),
      ctl::unpin_command(),
      ctl::delete_command(),
      ctl::perf_command(),

      // Reading them.
      ctl::show_command(),

      // Exporting them.
      ctl::export_command(),
      ctl::debug_command(),

      // The recorder.
      ctl::status_command(),
      ctl::watch_command(),
      ctl::pause_command(),
      ctl::resume_command(),
      ctl::lend_command(),
      ctl::trigger_add_command(),
      ctl::trigger_list_command(),
      ctl::trigger_remove_command(),

      // Diagnosis.
      ctl::doctor_command(),
      ctl::trigger_resolve_command(),
  };
  return ctl::run_command_line(commands, argc, argv);
}
