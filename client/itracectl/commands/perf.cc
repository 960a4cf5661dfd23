// itracectl perf
#include <sys/stat.h>

#include <algorithm>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/connection/source.h"
#include "lib/base/child.h"
#include "lib/base/fd.h"
#include "lib/base/folder.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

// perf needs the snapshot as a folder.
Result<LocalSource> unpacked(LocalSource source) {
  ITRACE_TRY(file, open_file(source.path, O_RDONLY));
  struct stat status {};
  if (::fstat(file.get(), &status) == 0 && S_ISDIR(status.st_mode)) return source;
  std::string path = temporary_folder() + "/itrace-XXXXXX";
  if (::mkdtemp(path.data()) == nullptr) {
    const int cause = errno;
    return fail_errno(cause, "making a folder in " + temporary_folder(), "set TMPDIR");
  }
  const std::shared_ptr<void> remover{
      nullptr, [path](void* /*unused*/) { std::ignore = remove_tree(AT_FDCWD, path); }};
  ITRACE_TRY(folder, open_file(path, O_RDONLY | O_DIRECTORY));
  ITRACE_CHECK(extract_archive(file.get(), folder.get()));
  return LocalSource{path, remover};
}

Result<int> perf(const Invocation& given) {
  std::vector<std::string> words = given.rest;
  const auto tool = std::find_if(words.begin(), words.end(),
                                 [](const std::string& word) { return !word.starts_with('-'); });
  if (tool == words.end()) return wrong_usage("name one of perf's commands, such as script");
  ITRACE_TRY(source, resolve_source(given.globals, given.value("ID"), true));
  ITRACE_TRY(folder, unpacked(std::move(source)));
  words.insert(tool + 1, {"-i", folder.path + "/" + kPerfDataName});
  words.insert(words.begin(), {"perf", "--buildid-dir", folder.path + "/" + kBuildIdFolder});
  auto status = run_child(words);
  if (!status && status.error().code == ENOENT) {
    status.error().remedy = "install linux-perf, or use itracectl show";
  }
  return status;
}

}  // namespace

Command perf_command() {
  return {
      .name = "perf",
      .summary = "Run stock perf on a snapshot, with the code that was saved in it",
      .details =
          R"(Give perf's command and its arguments after "--"; the input is filled in. A snapshot that you
cannot read in place is first fetched into TMPDIR. The output and the exit status are perf's.

Examples:
  itracectl perf latest -- report --stdio --no-inline
  itracectl perf latest -- script --itrace=cr --ns)",
      .options = {{.names = "ID",
                   .value_name = {},
                   .help = "An id, a prefix, \"latest\", a snapshot's folder or an .itrace file",
                   .required = true}},
      .rest_name = "ARGUMENTS...",
      .run = perf};
}

}  // namespace itrace::ctl
