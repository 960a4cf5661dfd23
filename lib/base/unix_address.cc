#include "lib/base/unix_address.h"

#include <sys/socket.h>

#include "lib/base/text.h"

namespace itrace {

Result<sockaddr_un> unix_address(const std::string& path, std::string_view option) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) {
    return fail(ENAMETOOLONG, printable(path) + " is too long for a unix socket",
                "choose a shorter " + std::string{option});
  }
  path.copy(address.sun_path, path.size());
  return address;
}

}  // namespace itrace
