#include "daemon/helper/child/child.h"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <array>

#include "daemon/helper/wire.h"
#include "lib/base/fd_message.h"
#include "lib/base/units.h"

namespace itrace::helper {
namespace {

constexpr int kNiceness = 10;

Result<> say(char letter, const std::string& text = {}) {
  return send_message(STDIN_FILENO, bytes_of(letter + text.substr(0, kLongestMessage - 1)), -1);
}

Result<UniqueFd> receive_file() {
  std::array<std::byte, 1> letter{};
  ITRACE_TRY(message, receive_message(STDIN_FILENO, letter));
  if (!message.fd) return fail(ENOENT, "the snapshot has no such file");
  return std::move(message.fd);
}

Result<> put(const std::string& content, int file) {
  if (content.size() > kLargestFile)
    return fail(EFBIG, "the result would be larger than " + format_size(kLargestFile));
  if (::ftruncate(file, 0) != 0) return fail_errno(errno, "writing the answer");
  return write_all_at(file, bytes_of(content), 0);
}

void give_way() {
  ::setpriority(PRIO_PROCESS, 0, kNiceness);
  if (const auto score = open_file("/proc/self/oom_score_adj", O_WRONLY))
    (void)write_all(score->get(), bytes_of("1000"));
}

}  // namespace

Result<UniqueFd> ask_for(const std::string& name) {
  ITRACE_CHECK(say(kOpen, name));
  return receive_file();
}

Result<> turn_to(const std::string& subject) { return say(kWorking, subject); }

int serve(const char* program, const std::function<Result<>()>& confine,
          const std::function<Result<std::string>(int)>& answer) {
  int type = 0;
  socklen_t size = sizeof type;
  if (::getsockopt(STDIN_FILENO, SOL_SOCKET, SO_TYPE, &type, &size) != 0 ||
      type != SOCK_SEQPACKET) {
    fmt::print(stderr, "{} is started by itraced, and does nothing on its own\n", program);
    return 2;
  }
  give_way();
  const Result<> confined = confine();
  while (const auto file = receive_file()) {
    if (!confined) return say(kUnfit, confined.error().describe()) ? 1 : 2;
    const Result<> done = answer(file->get()).and_then([&](const std::string& content) {
      return put(content, file->get());
    });
    ::malloc_trim(0);
    if (!(done ? say(kAnswer)
               : say(done.error().code == EAGAIN ? kSetback : kRefusal, done.error().describe())))
      break;
  }
  return 0;
}

}  // namespace itrace::helper
