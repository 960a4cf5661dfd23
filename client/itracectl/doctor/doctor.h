#pragma once

#include "client/itracectl/connection/command.h"

namespace itrace::ctl {

Command doctor_command();

}  // namespace itrace::ctl
