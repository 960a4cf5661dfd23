#include "client/itracectl/source.h"

#include <unistd.h>

namespace itrace::ctl {

Result<LocalSource> resolve_source(const Globals& /*globals*/, const std::string& source) {
  if (::access(source.c_str(), F_OK) != 0) return fail_errno(errno, source);
  return LocalSource{source, nullptr};
}

}  // namespace itrace::ctl
