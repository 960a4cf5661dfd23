// itraced-keeper: keeps the rings mapped while the daemon comes and goes.
//
// The kernel frees a perf ring at its last munmap, whoever still holds the descriptor, so history
// survives only in a second process that maps it. This one knows nothing about what it holds.

#include <poll.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "daemon/keeper/protocol.h"
#include "lib/base/mapping.h"
#include "lib/base/unix_address.h"

namespace itrace::keeper {
namespace {

struct Item {
  UniqueFd fd;
  Mapping data;
  Mapping aux;  // Unmapped first.
};

class Keeper {
 public:
  // Answers one request. False ends the connection.
  bool serve(int client) {
    auto request = receive(client);
    if (!request) return false;
    const Result<> outcome = carry_out(client, *request);
    return send(client, {.error = outcome ? 0 : outcome.error().code}).has_value();
  }

  bool quitting() const { return quitting_; }

 private:
  Result<> carry_out(int client, Received& request) {
    if (request.message.version != kProtocolVersion) return fail(EPROTONOSUPPORT, {});
    switch (request.message.operation) {
      case Operation::kList:
        for (const auto& [key, item] : items_) {
          ITRACE_CHECK(send(client, {.operation = Operation::kItem, .key = key}, item.fd.get()));
        }
        return {};
      case Operation::kHold:
        return hold(request.message, std::move(request.fd));
      case Operation::kDrop:
        items_.erase(request.message.key);
        return {};
      case Operation::kQuit:
        items_.clear();
        quitting_ = true;
        return {};
      default:
        return fail(EOPNOTSUPP, {});
    }
  }

  Result<> hold(const Message& request, UniqueFd fd) {
    if (!fd) return fail(EBADF, {});
    if (items_.size() >= kMaxItems) return fail(ENOSPC, {});
    const auto map = [&](std::uint64_t size, std::uint64_t offset) -> Result<Mapping> {
      if (size == 0) return Mapping{};
      return Mapping::create(fd.get(), size, PROT_READ, MAP_SHARED | MAP_POPULATE, offset);
    };
    ITRACE_TRY(data, map(request.data_bytes, 0));
    ITRACE_TRY(aux, map(request.aux_bytes, request.aux_offset));
    items_.erase(request.key);
    items_.emplace(request.key, Item{std::move(fd), std::move(data), std::move(aux)});
    return {};
  }

  std::map<std::uint64_t, Item> items_;
  bool quitting_ = false;
};

Result<UniqueFd> listen_on(const std::string& path) {
  ITRACE_TRY(address, unix_address(path));
  UniqueFd socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  ::unlink(path.c_str());
  if (::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), 4) != 0) {
    const int cause = errno;
    return fail_errno(cause, "listening on " + path);
  }
  return socket;
}

// sd_notify, without the half megabyte that loading libsystemd's dependencies costs.
void notify_ready() {
  const char* path = ::secure_getenv("NOTIFY_SOCKET");
  auto address = unix_address(path != nullptr ? path : "");
  if (path == nullptr || !address) return;
  if (*path == '@') address->sun_path[0] = '\0';
  const UniqueFd socket{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  constexpr std::string_view kReady = "READY=1";
  ::sendto(socket.get(), kReady.data(), kReady.size(), 0, reinterpret_cast<sockaddr*>(&*address),
           static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + std::strlen(path)));
}

Result<> run(const std::string& runtime_dir) {
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
  ::umask(0077);
  ITRACE_TRY(lock, open_file(runtime_dir + "/keeper.lock", O_RDWR | O_CREAT, 0600));
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    return fail(EEXIST, "another keeper is running in " + runtime_dir, "leave that one running");
  }
  const std::string path = socket_path(runtime_dir);
  ITRACE_TRY(listener, listen_on(path));
  notify_ready();

  Keeper keeper;
  UniqueFd client;
  while (!keeper.quitting()) {
    std::array<pollfd, 2> waiting{{{client.get(), POLLIN, 0}, {listener.get(), POLLIN, 0}}};
    if (::poll(waiting.data(), waiting.size(), -1) <= 0) continue;
    if (waiting[0].revents != 0) {
      if (!keeper.serve(client.get())) client.reset();
    } else if (UniqueFd next{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
               next && trusted_peer(next.get())) {
      client = std::move(next);  // A directory has one daemon, so this is the old one's successor.
    }
  }
  ::unlink(path.c_str());
  return {};
}

}  // namespace
}  // namespace itrace::keeper

int main(int argc, char** argv) {
  const bool named = argc == 3 && std::string_view{argv[1]} == "--runtime-dir";
  if (argc != 1 && !named) {
    std::fputs("usage: itraced-keeper [--runtime-dir DIR]\nitraced or systemd starts it.\n",
               stderr);
    return 2;
  }
  if (const auto ran = itrace::keeper::run(named ? argv[2] : "/run/itraced"); !ran) {
    std::fprintf(stderr, "itraced-keeper: %s\n", ran.error().describe().c_str());
    return 1;
  }
  return 0;
}
