// Turns the SOURCE of a command into something on this machine.
#pragma once

#include <memory>
#include <string>

#include "client/itracectl/connection/command.h"

namespace itrace::ctl {

struct LocalSource {
  // Whatever the user named, if that exists. For an ID: the snapshot's folder where this user can
  // read it, and otherwise a private temporary copy, as an `.itrace` file.
  std::string path;
  // Removes the temporary copy with its last owner.
  std::shared_ptr<void> keep;
};

// Asks the daemon, the one --host or the --store only if `source` is no file or folder. Unless it
// is `for_another_program`, code from a --store is there only for open_regular_file().
Result<LocalSource> resolve_source(const Globals& globals, const std::string& source,
                                   bool for_another_program = false);

// Where copies of snapshots go: TMPDIR, or else /var/tmp.
std::string temporary_folder();

}  // namespace itrace::ctl
