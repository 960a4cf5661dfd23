// itraced-analyst: unwinds for the daemon, which must parse no symbols. The daemon starts it, hands
// it each file that it may read (see wire.h), and kills it if it hangs.
#include <malloc.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>

#include "daemon/analyst/program/naming.h"
#include "daemon/analyst/program/sandbox.h"
#include "daemon/analyst/wire.h"
#include "itrace/state/analyst.pb.h"
#include "lib/analysis/report.h"
#include "lib/analysis/signature.h"
#include "lib/base/fd_message.h"
#include "lib/base/input_file.h"
#include "lib/recording/readers/snapshot_reader.h"

namespace itrace::analyst {
namespace {

// The snapshot's files are named as if they were in this folder.
constexpr std::string_view kFolder = "snapshot/";

Result<> say(char letter, const std::string& text = {}) {
  return send_message(STDIN_FILENO, bytes_of(letter + text.substr(0, kLongestMessage - 1)), -1);
}

Result<UniqueFd> receive_file() {
  std::array<std::byte, 1> letter{};
  ITRACE_TRY(message, receive_message(STDIN_FILENO, letter));
  if (!message.fd) return fail(ENOENT, "the snapshot has no such file");
  return std::move(message.fd);
}

Result<UniqueFd> ask_for(const std::string& path) {
  if (!path.starts_with(kFolder)) return fail(ENOENT, "it is no part of the snapshot");
  ITRACE_CHECK(say(kOpen, path.substr(kFolder.size())));
  return receive_file();
}

Result<std::string> answer(int file, decode::SymbolCache& cache) {
  state::Question question;
  if (!question.ParseFromFileDescriptor(file)) return fail(EBADMSG, "the question is damaged");

  decode::Recording recording;
  ITRACE_CHECK(decode::read_snapshot(std::make_shared<v1::Snapshot>(question.manifest()),
                                     std::string{kFolder.substr(0, kFolder.size() - 1)},
                                     recording));
  if (question.for_history()) {
    cache.age();
    ITRACE_TRY(part, name_stacks(recording, cache, [&](const std::string& exe) {
                 return std::ranges::count(question.avoided(), exe) == 0 && say(kWorking, exe);
               }));
    return part.SerializeAsString();
  }
  ITRACE_TRY(filter, decode::Filter::create(recording));
  analysis::ReportOptions options;
  options.stack_only = true;
  return analysis::analyse_crash(analysis::make_report(recording, filter, options))
      .SerializeAsString();
}

Result<> put(const std::string& content, int file) {
  if (::ftruncate(file, 0) != 0) return fail_errno(errno, "writing the answer");
  return write_all_at(file, bytes_of(content), 0);
}

int run() {
  int type = 0;
  socklen_t size = sizeof type;
  if (::getsockopt(STDIN_FILENO, SOL_SOCKET, SO_TYPE, &type, &size) != 0 ||
      type != SOCK_SEQPACKET) {
    (void)std::fputs("itraced-analyst is started by itraced, and does nothing on its own\n",
                     stderr);
    return 2;
  }
  const Result<> confined = enter_sandbox();
  open_files_through(ask_for);
  decode::SymbolCache cache;
  while (const auto file = receive_file()) {
    if (!confined) return say(kUnfit, confined.error().describe()) ? 1 : 2;
    const Result<> done = answer(file->get(), cache).and_then([&](const std::string& content) {
      return put(content, file->get());
    });
    ::malloc_trim(0);
    if (!(done ? say(kAnswer) : say(kRefusal, done.error().describe()))) break;
  }
  return 0;
}

}  // namespace
}  // namespace itrace::analyst

int main() { return itrace::analyst::run(); }
