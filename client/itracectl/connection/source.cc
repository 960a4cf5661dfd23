#include "client/itracectl/connection/source.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include "client/itracectl/connection/download.h"
#include "client/itracectl/connection/fleet.h"
#include "lib/base/fd.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

// The copy has no name, so it goes with this process however that ends.
Result<LocalSource> download_copy(Client& client, const std::string& id) {
  std::string name = temporary_folder() + "/itrace-XXXXXX";
  const auto file = std::make_shared<UniqueFd>(::mkostemp(name.data(), O_CLOEXEC));
  if (!*file) {
    const int cause = errno;
    return fail_errno(cause, "making a file in " + temporary_folder(), "set TMPDIR");
  }
  ::unlink(name.c_str());
  ITRACE_CHECK(download_to_fd(client, id, file->get()));
  return LocalSource{fmt::format("/proc/self/fd/{}", file->get()), file};
}

}  // namespace

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe): never set.
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";  // The latter may be memory.
}

Result<LocalSource> resolve_source(const Globals& globals, const std::string& source,
                                   bool for_another_program) {
  struct stat status {};
  if (::stat(source.c_str(), &status) == 0 || source == "-") return LocalSource{source, nullptr};
  if (source.find_first_of("/.") != std::string::npos) return fail_errno(errno, source);

  if (!globals.store.empty()) {
    ITRACE_TRY(fleet, Fleet::open(globals));
    ITRACE_TRY(stored, fleet.get(source));
    return fleet.fetch(stored, for_another_program ? Fleet::Code::kNow : Fleet::Code::kLater);
  }
  auto client = Client::connect(globals);
  if (!client && client.error().code == ECONNREFUSED && source != "latest") {
    return fail_in("there is no file " + source + ", and to look it up as an id", client.error());
  }
  if (!client) return fail(client.error());
  if (!globals.hosts.empty()) return download_copy(*client, source);
  ITRACE_TRY(snapshot, client->get(source));
  const std::string manifest = snapshot.path() + "/" + kManifestName;
  if (::access(manifest.c_str(), R_OK) == 0) return LocalSource{snapshot.path(), nullptr};
  return download_copy(*client, snapshot.id());
}

}  // namespace itrace::ctl
