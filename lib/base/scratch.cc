#include "lib/base/scratch.h"

#include <fmt/core.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/wait.h>

#include <array>
#include <cstdlib>
#include <filesystem>

#include "lib/base/input_file.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr const char* kRemedy = "set TMPDIR to a writable folder with enough room";

std::string name_pattern() {
  const char* folder = ::secure_getenv("TMPDIR");
  return std::string(folder != nullptr && *folder != '\0' ? folder : "/tmp") + "/itrace-XXXXXX";
}

}  // namespace

Result<Mapping> map_regular_file(const std::string& path) {
  ITRACE_TRY(fd, open_regular_file(path));
  return Mapping::of_file(fd.get());
}

Result<Spool> Spool::create() {
  std::string name = name_pattern();
  Spool spool;
  spool.fd_.reset(::mkostemp(name.data(), O_CLOEXEC));
  if (!spool.fd_) return fail_errno(errno, "creating a temporary file", kRemedy);
  ::unlink(name.c_str());
  struct statvfs space {};
  const bool known = ::fstatvfs(spool.fd_.get(), &space) == 0 && space.f_blocks != 0;
  spool.room_ = known ? space.f_bavail * space.f_frsize / 10 * 9 : 64 * kGiB;
  return spool;
}

Result<> Spool::append(Bytes bytes) {
  if (size_ + bytes.size() > room_) {
    return fail(ENOSPC, "the recording does not fit in the temporary folder", kRemedy);
  }
  size_ += bytes.size();
  return write_all(fd_.get(), bytes);
}

std::string Spool::path() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

Result<std::shared_ptr<ScratchFolder>> ScratchFolder::create() {
  std::string name = name_pattern();
  if (::mkdtemp(name.data()) == nullptr) {
    return fail_errno(errno, "creating a temporary folder", kRemedy);
  }
  auto folder = std::make_shared<ScratchFolder>();
  folder->path_ = name;
  folder->start_janitor();
  return folder;
}

// The folder holds other people's memory, and Ctrl-C or a closed pipe runs no destructor. So a
// shell in a session of its own waits for this process to go. Failing to start it is no error.
void ScratchFolder::start_janitor() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return;
  const UniqueFd input{ends[0]};
  lifeline_.reset(ends[1]);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  ::posix_spawn_file_actions_addclosefrom_np(&actions, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  std::string shell = "/bin/sh";
  std::string option = "-c";
  std::string script = R"(read -r line; exec /bin/rm -rf -- "$0")";
  const std::array<char*, 5> arguments{shell.data(), option.data(), script.data(), path_.data()};
  const std::array<char*, 1> environment{};
  if (::posix_spawn(&janitor_, shell.c_str(), &actions, &attributes, arguments.data(),
                    environment.data()) != 0) {
    janitor_ = -1;
  }
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
}

ScratchFolder::~ScratchFolder() {
  lifeline_.reset();
  if (janitor_ > 0) ::waitpid(janitor_, nullptr, 0);
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace itrace
