// The source `scheduler`: who ran on which CPU, and when.
#pragma once

#include "daemon/sources/source.h"

namespace itrace {

const Source& scheduler_source();

}  // namespace itrace
