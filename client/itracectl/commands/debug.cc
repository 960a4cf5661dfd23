// itracectl debug
#include <fmt/core.h>
#include <sys/socket.h>

#include <thread>

#include "client/itracectl/commands/commands.h"
#include "client/itracectl/commands/reading.h"
#include "lib/base/child.h"
#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/base/unix_address.h"
#include "lib/debugger/core_dump.h"
#include "lib/debugger/server.h"
#include "lib/debugger/sysroot.h"
#include "lib/runtimes/runtimes.h"

namespace itrace::ctl {
namespace {

// gdb's caches read whole lines of memory, and fail if any byte of one is not known.
constexpr std::string_view kSettings = R"(set stack-cache off
set code-cache off
set breakpoint always-inserted on
set confirm off
handle all nopass
)";

Result<UniqueFd> listen_at(const std::string& path) {
  ITRACE_TRY(address, unix_address(path, "TMPDIR"));
  UniqueFd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (!socket ||
      ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), 1) != 0)
    return fail_errno(errno, "making a socket for gdb");
  return socket;
}

Result<int> run_gdb(debugger::Machine& machine, const std::vector<std::string>& arguments) {
  const past::Image& image = machine.image();
  ITRACE_TRY(scratch, ScratchFolder::create());
  const std::string root = scratch->path() + "/root";
  if (const auto filled = debugger::fill_sysroot(image, root); !filled)
    return fail_in("copying the code for gdb into TMPDIR", filled.error());
  ITRACE_TRY(listener, listen_at(scratch->path() + "/socket"));
  ITRACE_TRY(settings, open_file(scratch->path() + "/settings", O_WRONLY | O_CREAT, 0600));
  // Commands in a file print less than those in arguments.
  ITRACE_CHECK(
      write_all(settings.get(),
                bytes_of(fmt::format("{}target remote {}/socket\nset scheduler-locking step\n",
                                     kSettings, scratch->path()))));

  std::vector<std::string> words{
      "gdb",  "-q",
      "-iex", "set sysroot " + root,
      "-iex", "set debug-file-directory " + join(decode::DebugSearch{}.directories, ":"),
      "-x",   scratch->path() + "/settings"};
  if (image.has_program())
    words.insert(words.end(),
                 {"-se", root + debugger::path_in_sysroot(image.modules().front().file->path())});
  // The home of the user that this process was is out of reach.
  if (const char* home = ::secure_getenv("HOME"); home == nullptr || ::access(home, X_OK) != 0)
    ::setenv("HOME", scratch->path().c_str(),
             1);  // NOLINT(concurrency-mt-unsafe): there is one thread.
  words.insert(words.end(), arguments.begin(), arguments.end());

  std::jthread server{[&] {
    const UniqueFd connection{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    if (connection) debugger::serve(machine, connection.get());
  }};
  auto status = run_child(std::move(words));
  ::shutdown(listener.get(), SHUT_RDWR);
  if (!status && (status.error().code == ENOENT || status.error().code == EACCES))
    status.error().remedy = "install gdb, or use itracectl show";
  return status;
}

Result<int> debug(const Invocation& call) {
  ITRACE_TRY(reading, open_reading(call));
  const decode::Recording& recording = *reading.recording;
  ITRACE_TRY(process, past::choose_process(recording, reading.filter.threads));
  const bool crashed =
      recording.trigger_sample && recording.trigger_sample->thread->process == process;
  // A snapshot from elsewhere must not choose among all the cores that root may read.
  const bool is_from_store = call.globals.hosts.empty() && call.globals.store.empty() &&
                             call.value("SOURCE") != "-" &&
                             ::access(call.value("SOURCE").c_str(), F_OK) != 0;
  const Mapping core = crashed && (is_from_store || ::geteuid() != 0)
                           ? debugger::fetch_core_dump(recording)
                           : Mapping{};
  Deputy::Orders orders = orders_to_read(recording);
  orders.as_stranger = true;
  ITRACE_TRY(deputy, Deputy::appoint(std::move(orders)));
  std::ignore = deputy;

  const past::Image image{recording, *process};
  if (image.threads().empty() || image.threads().front().sample == nullptr) {
    return fail(ENODATA, fmt::format("no registers of {} were recorded", printable(process->comm)),
                "`itracectl show` has what there is");
  }
  if (!image.has_program()) complain(fmt::format("the code of {} was not saved", process->exe));
  if (image.threads().front().sample->user_registers.empty())
    complain("its registers and memory were withheld, or not recorded; `itracectl show` says why");
  const decode::Memory dumped = debugger::memory_of_core_dump(core.bytes(), image);
  if (!dumped.pieces().empty()) complain("the rest of its memory is from its core dump");
  const decode::SymbolIndex symbols{recording, decode::make_runtimes(recording)};
  debugger::Machine machine{image, symbols, dumped};
  return run_gdb(machine, call.rest);
}

}  // namespace

Command debug_command() {
  return {
      .name = "debug",
      .summary = "Open a snapshot in gdb, and with Intel PT step backwards through it",
      .details =
          R"(It opens the process that fired the trigger, or the one that MATCH chooses. What was not saved
cannot be read. The exit status is gdb's. For root, gdb runs as a user without rights.

Examples:
  itracectl debug latest
  itracectl debug crash.itrace -- -batch -ex 'bt full'
  itracectl debug latest -- -ex 'break close_session' -ex reverse-continue)",
      .options = {{.names = "SOURCE",
                   .value_name = "",
                   .help = "An ID, a snapshot's folder, an .itrace file or a perf.data",
                   .required = true},
                  {.names = "MATCH",
                   .value_name = "",
                   .help = "The process: FIELD=GLOB, a pid, a name or a path",
                   .repeats = true}},
      .rest_name = "GDB-ARGUMENTS...",
      .rest_is_optional = true,
      .run = debug};
}

}  // namespace itrace::ctl
