#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "daemon/courier/program/errands.h"
#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/http/http.h"
#include "lib/snapshot/manifest.h"

namespace itrace::courier {
namespace {

using namespace std::chrono_literals;
using Words = google::protobuf::RepeatedPtrField<std::string>;

constexpr auto kDeadline = 30s;
constexpr auto kTick = 20ms;
constexpr std::size_t kLargestOutput = kMiB;

[[noreturn]] void execute(const Words& words, int input, int output) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_DFL);
  ::dup2(input, STDIN_FILENO);
  if (output >= 0) ::dup2(output, STDOUT_FILENO);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there is one thread.
  ::setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", 1);
  std::vector<char*> arguments;
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  ::execv(arguments[0], arguments.data());
  ::_exit(127);
}

// No shell takes part, and the alert is only ever the program's input. What it prints is not
// logged, since it may hold its secrets. The daemon ends whatever it leaves running.
Result<std::string> run_program(const Words& words, const std::string& input, bool wants_output) {
  const UniqueFd file{::memfd_create("itraced-alert", MFD_CLOEXEC)};
  std::array<int, 2> ends{-1, -1};
  if (!file || !write_all_at(file.get(), bytes_of(input), 0) ||
      (wants_output && ::pipe2(ends.data(), O_CLOEXEC) != 0))
    return fail(EAGAIN, "no program can be started now");
  UniqueFd reader{ends[0]};
  UniqueFd writer{ends[1]};
  const int pid = ::fork();
  if (pid < 0) return fail(EAGAIN, "no program can be started now");
  if (pid == 0) execute(words, file.get(), writer.get());
  writer.reset();

  std::string output;
  int status = 0;
  const auto deadline = std::chrono::steady_clock::now() + kDeadline;
  while (reader || ::waitpid(pid, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline)
      return fail(EAGAIN,
                  fmt::format("{} took more than {}", words[0], format_duration(kDeadline)));
    pollfd watched{reader.get(), POLLIN, 0};
    if (::poll(&watched, 1, static_cast<int>(kTick.count())) <= 0) continue;
    std::array<char, 4 * kKiB> block{};
    const ssize_t count = ::read(reader.get(), block.data(), block.size());
    if (count <= 0) reader.reset();
    if (count > 0 &&
        output.append(block.data(), static_cast<std::size_t>(count)).size() > kLargestOutput)
      return fail(EFBIG,
                  fmt::format("{} printed more than {}", words[0], format_size(kLargestOutput)));
  }
  if (WIFSIGNALED(status))
    return fail(EAGAIN,
                fmt::format("{} was killed by {}", words[0], signal_name(WTERMSIG(status))));
  if (WEXITSTATUS(status) == 0) return output;
  return fail(EAGAIN, fmt::format("{} exited with status {}", words[0], WEXITSTATUS(status)),
              WEXITSTATUS(status) == 127 ? "check that any user can run it" : "");
}

}  // namespace

Result<> notify(const state::Errand& errand, const std::string& authorities) {
  const state::Errand::Notify& task = errand.notify();
  const std::string alert = to_json(errand.parcel().alert(), JsonStyle::kOneLine);
  if (!task.exec().empty())
    return run_program(task.exec(), alert, false).map([](const auto& /*none*/) {});

  ITRACE_TRY(body, task.filter().empty() ? Result<std::string>{alert}
                                         : run_program(task.filter(), alert, true));
  if (trim(body).empty()) return {};
  ITRACE_TRY(response, Http{authorities}.send({.method = "POST",
                                               .url = task.url(),
                                               .headers = {"Content-Type: application/json"},
                                               .body = body,
                                               .sink = [](Bytes /*unread*/) { return Result<>{}; },
                                               .deadline = kDeadline}));
  if (response.succeeded()) return {};
  // Another try mends nothing in the alert itself, but a wrong address or password may be put
  // right.
  const bool is_unfit = response.status == 400 || response.status == 413 || response.status == 422;
  return fail(is_unfit ? EBADMSG : EAGAIN, fmt::format("the receiver answered {}", response.status),
              response.is_passing() ? ""
              : is_unfit            ? "give it what it expects, with `filter`"
                                    : "check `url`");
}

}  // namespace itrace::courier
