// The commands of itracectl, but for `doctor`. main.cc lists them in the order of --help.
#pragma once

#include "client/itracectl/connection/command.h"

namespace itrace::ctl {

Command status_command();
Command snapshot_command();
Command list_command();
Command info_command();
Command get_command();
Command delete_command();
Command pin_command();
Command unpin_command();
Command perf_command();
Command watch_command();
Command pause_command();
Command resume_command();
Command lend_command();
Command trigger_add_command();
Command trigger_list_command();
Command trigger_remove_command();
Command trigger_resolve_command();
Command show_command();
Command export_command();
Command debug_command();

}  // namespace itrace::ctl
