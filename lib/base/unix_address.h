// The address of a unix socket.
#pragma once

#include <sys/un.h>

#include <string>

#include "lib/base/error.h"

namespace itrace {

// ENAMETOOLONG unless `path` fits. The remedy names `option`, which chose the path.
Result<sockaddr_un> unix_address(const std::string& path,
                                 std::string_view option = "--runtime-dir");

}  // namespace itrace
