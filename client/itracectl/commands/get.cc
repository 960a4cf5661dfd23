// itracectl get
#include <fmt/core.h>
#include <sys/stat.h>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/export_target.h"
#include "client/itracectl/commands/reading.h"
#include "client/itracectl/connection/download.h"
#include "client/itracectl/connection/fleet.h"
#include "client/itracectl/connection/hosts.h"
#include "client/itracectl/text/output.h"
#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/recording/readers/source.h"
#include "lib/redact/redact.h"
#include "lib/snapshot/archive.h"

namespace itrace::ctl {
namespace {

Report saved_as(const Downloaded& saved) {
  if (names_stdout(saved.file)) return {};
  const std::string sum = saved.sha256.empty() ? "" : R"(, "sha256": )" + json_string(saved.sha256);
  return {.text = printable(fmt::format("Saved {} as {} ({}).", saved.id, saved.file,
                                        format_size(saved.bytes))) +
                  "\n",
          .json = fmt::format(R"({{"id": {}, "file": {}, "total_bytes": "{}"{}}})",
                              json_string(saved.id), json_string(saved.file), saved.bytes, sum) +
                  "\n"};
}

Result<> write_archive(int folder, int fd) {
  ITRACE_TRY(archive, ArchiveStream::open(folder));
  return archive->drain(std::bind_front(write_all, fd));
}

Result<> write_redacted(const decode::Recording& recording, ExportTarget& target) {
  enum Task : std::uint8_t { kOpen, kCommit };
  ITRACE_TRY(scratch, ScratchFolder::create());
  ITRACE_TRY(folder, open_file(scratch->path(), O_RDONLY | O_DIRECTORY));
  Deputy::Orders orders = orders_to_read(recording);
  orders.tasks = {[&](const std::string& name) -> Result<UniqueFd> {
                    if (name != base_name(name))
                      return fail(EINVAL, "that is no file of a snapshot");
                    return open_at(folder.get(), name, O_WRONLY | O_CREAT | O_APPEND, 0600);
                  },
                  [&](const std::string& /*none*/) -> Result<UniqueFd> {
                    ITRACE_CHECK(write_archive(folder.get(), target.fd()));
                    return target.commit().map([] { return UniqueFd{}; });
                  }};
  orders.clean_up = [&] { target.discard(); };
  ITRACE_TRY(deputy, Deputy::appoint(std::move(orders)));
  ITRACE_CHECK(redact::write_redacted(
      recording, [&](const std::string& name) { return deputy->run(kOpen, name); }));
  ITRACE_CHECK(deputy->run(kCommit));
  return {};
}

// `name` is for a folder. `write` must commit the file.
Result<int> save(const Invocation& given, const LocalSource& source, const std::string& id,
                 const std::string& name, const std::function<Result<>(ExportTarget&)>& write) {
  std::string path = given.value("--output");
  struct stat status {};
  if (!names_stdout(path) && ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode))
    path += fmt::format("/{}.itrace", base_name(name));
  if (is_same_file(source.path, path))
    return wrong_usage("-o names the snapshot itself", "choose another file");
  ITRACE_TRY(target, ExportTarget::open(names_stdout(path) ? "" : path, 0600));
  const UniqueFd written{::fcntl(target.fd(), F_DUPFD_CLOEXEC, 0)};
  ITRACE_CHECK(write(target));
  ::fstat(written.get(), &status);
  return print_report(given.globals,
                      saved_as({id, path, static_cast<std::uint64_t>(status.st_size), ""}));
}

Result<int> get_redacted(const Invocation& given) {
  ITRACE_CHECK(check_destination(given.value("--output")));
  ITRACE_TRY(source, resolve_source(given.globals, given.value("ID")));
  ITRACE_TRY(recording, decode::open_recording(source.path));
  const std::string id = recording->manifest ? recording->manifest->id() : "";
  return save(given, source, id, id + "-redacted", [&](ExportTarget& target) -> Result<> {
    const Result<> done = write_redacted(*recording, target);
    return done ? done : fail_in("redacting " + given.value("ID"), done.error());
  });
}

Result<int> get_from_store(const Invocation& given) {
  ITRACE_CHECK(check_destination(given.value("--output")));
  ITRACE_TRY(fleet, Fleet::open(given.globals));
  ITRACE_TRY(stored, fleet.get(given.value("ID")));
  ITRACE_TRY(source, fleet.fetch(stored, Fleet::Code::kNow));
  ITRACE_TRY(folder, open_file(source.path, O_RDONLY | O_DIRECTORY));
  const std::string& id = stored.snapshot().id();
  return save(given, source, id, id, [&](ExportTarget& target) {
    const Result<> done =
        write_archive(folder.get(), target.fd()).and_then([&] { return target.commit(); });
    target.discard();
    return done;
  });
}

Result<int> get(const Invocation& given) {
  if (given.globals.hosts.size() > 1) return wrong_usage("get takes one --host");
  if (given.has("--redact")) return get_redacted(given);
  if (!given.globals.store.empty()) return get_from_store(given);
  return on_each_daemon(given.globals, [&](Client& client) {
    return download_to_file(client, given.value("ID"), given.value("--output")).map(saved_as);
  });
}

}  // namespace

Command get_command() {
  return {
      .name = "get",
      .summary = "Fetch a snapshot as one .itrace file, which can be read on any machine",
      .details =
          R"(The file is checked against the daemon's SHA-256. An interrupted download leaves FILE.part, and
the same command continues it. A snapshot holds other processes' stack memory: mind who gets it.

With --redact it has unwound stacks and timing, but no memory, registers, arguments, messages, logs
or code, and can go into a public bug report. ID may then also be an .itrace file.)",
      .options = {{.names = "ID",
                   .value_name = {},
                   .help = "An id, a unique prefix of one, or \"latest\"",
                   .required = true},
                  {.names = "-o,--output",
                   .value_name = "FILE",
                   .help = "The file to write, a folder for ID.itrace, or - for stdout",
                   .required = true},
                  {"--redact", "", "Leave out all that may be private"}},
      .run = get};
}

}  // namespace itrace::ctl
