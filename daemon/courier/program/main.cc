// itraced-courier: delivers one notification or upload for the daemon, which runs no program of the
// configuration and connects to nothing. It has the network, and none of root's rights.
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>

#include "daemon/courier/program/errands.h"
#include "daemon/helper/child/child.h"
#include "lib/base/nobody.h"
#include "lib/base/units.h"

namespace itrace::courier {

Result<std::string> read_setting(const std::string& name) {
  const auto file = helper::ask_for(name);
  auto content = file ? read_all(file->get(), 4 * kMiB) : fail(file.error());
  if (content) return content;
  return fail(EAGAIN, "the file that `" + name + "` names cannot be read",
              "check that it is there");
}

namespace {

// It cannot be dumped from here on, so no snapshot has its memory, where the credentials will be.
Result<> confine() {
  ITRACE_CHECK(become_nobody(kCourierUser));
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  return {};
}

Result<std::string> run(int file) {
  state::Errand errand;
  if (!errand.ParseFromFileDescriptor(file)) return fail(EBADMSG, "the errand is damaged");
  for (const auto& [name, value] : errand.environment())
    ::setenv(name.c_str(), value.c_str(),
             1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  ITRACE_TRY(authorities, errand.has_ca() ? read_setting("ca") : Result<std::string>{});
  ITRACE_CHECK(errand.has_upload() ? upload(errand, authorities) : notify(errand, authorities));
  return "";
}

}  // namespace
}  // namespace itrace::courier

int main() {
  return itrace::helper::serve("itraced-courier", itrace::courier::confine, itrace::courier::run);
}
