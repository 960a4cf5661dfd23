// Checks the paths that settings name against this machine.
#pragma once

#include <string>

#include "lib/base/fd.h"

namespace itrace {

// An O_PATH descriptor. The service's own view of the file system hides /home and /tmp, so this
// looks through init's first.
Result<UniqueFd> pin_machine_path(const std::string& path);

// Refuses a glob for `exe=` that leads through a symbolic link, or to a folder or script: the
// kernel reports none of those as a program. A path that is not here may be a container's.
Result<> check_program_path(const std::string& glob);

}  // namespace itrace
