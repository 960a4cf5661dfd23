// itraced-saver: the only process that touches the files of recorded programs. The daemon starts
// it, tells it what to do (see wire.h), and kills it if a file system makes it hang.
#include <grp.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdio>

#include "daemon/code/saver/source.h"
#include "lib/base/text.h"

namespace itrace::code {
namespace {

// <linux/ioprio.h> is not valid C++ in every version.
constexpr int kIoPriorityOfProcess = 1;
constexpr int kLowestBestEffort = (2 << 13) | 7;

class Saver {
 public:
  void serve(const Order& order, Answer& answer) {
    std::unique_ptr<Source>& source = slots_.at(order.slot);
    answer.outcome = Outcome::kDone;
    if (order.verb == Verb::kStat) {
      stat_paths(order, answer);
    } else if (order.verb == Verb::kOpen) {
      source = Source::open(locator_, order, answer);
    } else if (order.verb == Verb::kClose) {
      source.reset();
    } else {
      const auto last = step(source.get(), order, answer);
      if (!last) set_text(answer.problem, last.error().describe());
      answer.outcome = !last ? Outcome::kFailed : (*last ? Outcome::kDone : Outcome::kMore);
      if (!last || (*last && order.verb == Verb::kCopy)) source.reset();
    }
  }

 private:
  static Result<bool> step(Source* source, const Order& order, Answer& answer) {
    if (source == nullptr) return fail(EBADF, "the file is not open");
    if (order.verb == Verb::kLoad) return source->load(answer);
    return source->copy(order.verb == Verb::kCopy ? text_in(order.text) : "", answer);
  }

  // Nothing is opened, and the stamps are only ever compared with those of verified files.
  static void stat_paths(const Order& order, Answer& answer) {
    std::size_t count = 0;
    for (const auto path : split({order.text.data(), order.text.size()}, '\0')) {
      struct stat status {};
      if (count == kMaxStats) break;
      if (::fstatat(AT_FDCWD, std::string{path}.c_str(), &status,
                    AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0) {
        answer.stamps.at(count) = stamp_of(status);
      }
      ++count;
    }
  }

  Locator locator_;
  std::array<std::unique_ptr<Source>, kMaxSlots> slots_;
};

// Each of these is a courtesy or a precaution, and the work goes on without it.
void settle_in() {
  die_with_parent();
  // Signals to the daemon's process group or unit are not meant for us: we end when it does.
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGXFSZ}) (void)std::signal(signal, SIG_IGN);
  (void)::setgroups(0, nullptr);
  const sched_param ordinary{};
  ::sched_setscheduler(0, SCHED_OTHER, &ordinary);
  ::syscall(SYS_ioprio_set, kIoPriorityOfProcess, 0, kLowestBestEffort);
  [[maybe_unused]] const int moved = ::chdir("/");
}

int run() {
  int type = 0;
  socklen_t size = sizeof type;
  if (::getsockopt(kSaverSocket, SOL_SOCKET, SO_TYPE, &type, &size) != 0 ||
      type != SOCK_SEQPACKET) {
    (void)std::fputs("itraced-saver is started by itraced, and does nothing on its own\n", stderr);
    return 2;
  }
  settle_in();
  Saver saver;
  while (true) {
    Order order;
    const ssize_t got = ::recv(kSaverSocket, &order, sizeof order, 0);
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) return 0;
    if (got != sizeof order || order.version != kWireVersion || order.slot >= kMaxSlots) return 1;
    Answer answer;
    saver.serve(order, answer);
    if (::send(kSaverSocket, &answer, sizeof answer, MSG_NOSIGNAL) < 0) return 0;
  }
}

}  // namespace
}  // namespace itrace::code

int main() { return itrace::code::run(); }
