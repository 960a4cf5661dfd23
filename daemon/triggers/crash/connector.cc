#include "daemon/triggers/crash/connector.h"

#include <arpa/inet.h>
#include <linux/cn_proc.h>
#include <linux/connector.h>
#include <linux/filter.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include <array>

namespace itrace {
namespace {

constexpr std::size_t kEventOffset = NLMSG_HDRLEN + sizeof(cn_msg);
// The header's names for these have moved between kernel versions.
constexpr std::uint32_t kAcknowledgement = 0;
constexpr std::uint32_t kCoreDump = 0x40000000;
constexpr std::uint32_t kExit = 0x80000000;

// A large core takes minutes to dump, so /proc is asked for the signal meanwhile.
constexpr std::chrono::milliseconds kAskingPeriod{250};

bool subscribe(int socket, std::uint32_t operation) {
  std::array<std::uint8_t, kEventOffset + sizeof operation> message{};
  store(message, 0, nlmsghdr{message.size(), NLMSG_DONE, 0, 0, 0});
  store(message, NLMSG_HDRLEN, cb_id{CN_IDX_PROC, CN_VAL_PROC});
  store(message, NLMSG_HDRLEN + offsetof(cn_msg, len), std::uint16_t{sizeof operation});
  store(message, kEventOffset, operation);
  return ::send(socket, message.data(), message.size(), 0) >= 0;
}

// Keeps forks and ordinary exits from waking the daemon. Classic BPF loads big-endian words.
bool attach_filter(int socket) {
  std::array<sock_filter, 8> program{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, kEventOffset + offsetof(proc_event, what)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kAcknowledgement, 4, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(kCoreDump), 3, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, htonl(kExit), 0, 3),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS,
               kEventOffset + offsetof(proc_event, event_data.exit.exit_code)),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 0x7f, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  }};
  const sock_fprog filter{program.size(), program.data()};
  return ::setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) == 0;
}

std::optional<proc_event> receive(int socket) {
  std::array<std::uint8_t, 256> message{};
  sockaddr_nl sender{};
  socklen_t size = sizeof sender;
  while (::recvfrom(socket, message.data(), message.size(), 0, reinterpret_cast<sockaddr*>(&sender),
                    &size) > 0) {
    if (sender.nl_pid == 0) return load<proc_event>(message, kEventOffset);
  }
  return std::nullopt;
}

}  // namespace

Result<std::unique_ptr<CrashConnector>> CrashConnector::open(Loop& loop, const Proc& proc,
                                                             Jobs& jobs, Dumping dumping) {
  UniqueFd socket{
      ::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_CONNECTOR)};
  sockaddr_nl address{.nl_family = AF_NETLINK, .nl_pad = 0, .nl_pid = 0, .nl_groups = CN_IDX_PROC};
  if (!socket || !attach_filter(socket.get()) ||
      ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      !subscribe(socket.get(), PROC_CN_MCAST_LISTEN)) {
    return fail_errno(errno, "listening for process events", "grant CAP_NET_ADMIN");
  }
  // The kernel answers within the send, or ignores a caller in another namespace.
  const auto answer = receive(socket.get());
  if (!answer || (static_cast<std::uint32_t>(answer->what) == kAcknowledgement &&
                  answer->event_data.ack.err != 0)) {
    return fail(EPERM, "the kernel sends no process events",
                "grant CAP_NET_ADMIN, outside any container");
  }
  return std::make_unique<CrashConnector>(loop, proc, jobs, std::move(socket), std::move(dumping));
}

CrashConnector::CrashConnector(Loop& loop, const Proc& proc, Jobs& jobs, UniqueFd socket,
                               Dumping dumping)
    : proc_(proc),
      jobs_(jobs),
      socket_(std::move(socket)),
      dumping_(std::move(dumping)),
      watch_(loop, socket_.get()),
      ask_timer_(loop),
      inbox_(loop) {
  watch_.on_readable([this] { read(); });
  ask_soon();  // A dump may have begun under the last daemon.
}

// Older kernels go on making events until each listener has said goodbye.
CrashConnector::~CrashConnector() { subscribe(socket_.get(), PROC_CN_MCAST_IGNORE); }

void CrashConnector::read() {
  for (int count = 0; count < 256; ++count) {
    const auto event = receive(socket_.get());
    if (!event) return;
    const auto& data = event->event_data;
    const auto what = static_cast<std::uint32_t>(event->what);
    if (what == kCoreDump) {
      dumping_(data.coredump.process_tgid, data.coredump.process_pid);
      ask_soon();
    } else if (what == kExit) {
      jobs_.amend_signal(data.exit.process_tgid, static_cast<int>(data.exit.exit_code & 0x7f));
    }
  }
}

void CrashConnector::ask_soon() {
  if (!ask_timer_.pending()) ask_timer_.start(kAskingPeriod, [this] { ask(); });
}

void CrashConnector::ask() {
  const auto threads = jobs_.awaited_signals();
  if (threads.empty()) return;
  ask_soon();
  (void)asker_.try_post([this, send = inbox_.sender(), threads] {
    for (const auto& [process, tid] : threads) {
      if (const int signal = proc_.read_fatal_signal(tid); signal != 0)
        send([this, pid = process, signal] { jobs_.amend_signal(pid, signal); });
    }
  });
}

}  // namespace itrace
