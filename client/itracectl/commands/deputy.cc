#include "client/itracectl/commands/deputy.h"

#include <elf.h>
#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "lib/base/fd_message.h"
#include "lib/base/input_file.h"
#include "lib/base/nobody.h"
#include "lib/snapshot/manifest.h"

namespace itrace::ctl {
namespace {

// A request is a task's number in a byte, and its argument. An answer is an errno in a byte, and
// the error's text.
using Room = std::array<char, std::size_t{2} * PATH_MAX>;

struct Message {
  unsigned char number = 0;
  std::string text;
  UniqueFd fd;
};

Result<> send(int socket, std::size_t number, const std::string& text, int fd = -1) {
  return send_message(socket, bytes_of(static_cast<char>(number) + text), fd);
}

Result<Message> receive(int socket) {
  Room room{};
  ITRACE_TRY(got, receive_message(socket, std::as_writable_bytes(std::span{room})));
  return Message{static_cast<unsigned char>(room[0]), {&room[1], got.size - 1}, std::move(got.fd)};
}

// Not a core dump, which is ELF too.
bool is_program(int fd) {
  Elf32_Ehdr header{};
  return ::pread(fd, &header, sizeof header, 0) == sizeof header &&
         std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
         (header.e_type == ET_EXEC || header.e_type == ET_DYN);
}

// Whoever owns a recording can put links in it, at any time. So what counts is where a file was
// found, and not the name that it was asked for by.
Deputy::Task input_opener(const std::set<std::string>& names, const std::string& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::set<std::string> files;
  for (const std::string& name : names) files.insert(fs::absolute(name, error).lexically_normal());
  std::string top = fs::canonical(folder, error);
  if (!fs::exists(top + "/" + kManifestName, error)) top.clear();
  return [files, top](const std::string& path) -> Result<UniqueFd> {
    ITRACE_TRY(file, open_regular_file(path));
    std::error_code ignored;
    const std::string found =
        fs::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), ignored);
    const bool listed = !found.empty() && files.contains(found);
    if (listed || (!top.empty() && found.starts_with(top + "/")) || is_program(file.get())) {
      return std::move(file);
    }
    return fail(EACCES, path + " is no part of the recording");
  };
}

// Root's own cache would be out of reach, and must not be filled by nobody. This one lies in a
// folder that only root can enter, so the descriptor is the only way in.
UniqueFd open_debuginfod_cache() {
  const char* home = ::secure_getenv("HOME");
  if (home == nullptr || ::secure_getenv("DEBUGINFOD_URLS") == nullptr) return {};
  const std::string outer = std::string{home} + "/.cache/itracectl";
  ::mkdir((std::string{home} + "/.cache").c_str(), 0700);
  ::mkdir(outer.c_str(), 0700);
  const auto parent = open_file(outer, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct stat status {};
  if (!parent || ::fstat(parent->get(), &status) != 0 || status.st_uid != 0) return {};
  ::mkdirat(parent->get(), "debuginfod", 0700);
  auto cache = open_at(parent->get(), "debuginfod", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!cache || ::fchown(cache->get(), kNobody, kNobody) != 0) return {};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): decoding has not begun.
  ::setenv("DEBUGINFOD_CACHE_PATH", fmt::format("/proc/self/fd/{}", cache->get()).c_str(), 1);
  return std::move(*cache);
}

}  // namespace

Result<std::unique_ptr<Deputy>> Deputy::appoint(Orders orders) {
  std::unique_ptr<Deputy> deputy{new Deputy{std::move(orders)}};
  if (::geteuid() != 0) return deputy;

  std::vector<Task>& tasks = deputy->orders_.tasks;
  tasks.push_back(input_opener(deputy->orders_.files, deputy->orders_.folder));
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno(errno, "making a socket");
  }
  deputy->socket_.reset(ends[0]);
  const UniqueFd other_end{ends[1]};
  std::fflush(nullptr);
  deputy->pid_ = ::fork();
  if (deputy->pid_ < 0) return fail_errno(errno, "starting a process to keep root's rights");
  if (deputy->pid_ == 0) deputy->serve(other_end.get());

  if (!deputy->orders_.as_stranger) deputy->debuginfod_cache_ = open_debuginfod_cache();
  ITRACE_CHECK(become_nobody(
      deputy->orders_.as_stranger ? kFirstUnusedUser + static_cast<uid_t>(::getpid()) : kNobody));
  open_files_through([self = deputy.get(), task = tasks.size() - 1](const std::string& path) {
    return self->run(task, path);
  });
  return deputy;
}

void Deputy::serve(int socket) {
  socket_.reset();
  // It ends when the other process does, and not before. A handler is not inherited by a pager.
  for (const int signal : {SIGINT, SIGQUIT, SIGTERM, SIGHUP}) std::signal(signal, [](int) {});
  while (const auto request = receive(socket)) {
    if (request->number >= orders_.tasks.size()) break;
    const auto result = orders_.tasks[request->number](request->text);
    const auto code =
        static_cast<std::size_t>(result ? 0 : std::clamp(result.error().code, 1, 255));
    if (!send(socket, code, result ? "" : result.error().describe(), result ? result->get() : -1))
      break;
  }
  if (orders_.clean_up) orders_.clean_up();
  ::_exit(0);
}

Deputy::~Deputy() {
  open_files_through(nullptr);
  socket_.reset();
  if (pid_ > 0) {
    TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
  } else if (orders_.clean_up) {
    orders_.clean_up();
  }
}

Result<UniqueFd> Deputy::run(std::size_t task, const std::string& argument) {
  if (pid_ <= 0) return orders_.tasks[task](argument);
  if (argument.size() > PATH_MAX) return fail(ENAMETOOLONG, "a path is too long");
  const std::lock_guard lock{mutex_};
  ITRACE_CHECK(send(socket_.get(), task, argument));
  ITRACE_TRY(answer, receive(socket_.get()));
  if (answer.number != 0) return fail(answer.number, answer.text);
  return std::move(answer.fd);
}

}  // namespace itrace::ctl
