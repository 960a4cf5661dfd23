#include "daemon/code/saver/reach.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>

#include <linux/capability.h>
#include <sys/syscall.h>
#include <algorithm>
#include <array>
#include <csignal>

#include "lib/base/text.h"

namespace itrace::code {
namespace {

constexpr std::size_t kMaxMountTable = 32 * kMiB;
constexpr std::size_t kMaxMountsTried = 4;

std::int64_t to_ns(const timespec& time) {
  constexpr std::int64_t kSecond = 1000000000;
  constexpr std::int64_t kFarthest = INT64_MAX / kSecond - 2;
  return std::clamp<std::int64_t>(time.tv_sec, -kFarthest, kFarthest) * kSecond + time.tv_nsec;
}

// mountinfo writes a space as \040.
std::string unescape(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const auto byte =
        text[0] == '\\' ? parse_number<std::uint8_t>(text.substr(1, 3), 8) : std::nullopt;
    plain += byte ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(std::min<std::size_t>(text.size(), byte ? 4 : 1));
  }
  return plain;
}

std::vector<MountTable::Mount> parse_mounts(std::string_view text) {
  std::vector<MountTable::Mount> mounts;
  for (const std::string_view line : split(text, '\n')) {
    const auto fields = split(line, ' ');
    const auto dash = std::find(fields.begin(), fields.end(), "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 2) continue;
    const auto device = split(fields[2], ':');
    if (device.size() != 2) continue;
    mounts.push_back({.device = makedev(parse_number<unsigned>(device[0]).value_or(0),
                                        parse_number<unsigned>(device[1]).value_or(0)),
                      .point = unescape(fields[4]),
                      .type = std::string{dash[1]}});
  }
  return mounts;
}

// A change of user clears the effective capabilities, and this takes them up again.
void become(uid_t uid, gid_t gid) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
  if (::syscall(SYS_capget, &header, capabilities.data()) != 0 || ::prctl(PR_SET_KEEPCAPS, 1) != 0)
    return;
  if (::setresgid(gid, gid, gid) == 0 && ::setresuid(uid, uid, uid) == 0)
    ::syscall(SYS_capset, &header, capabilities.data());
  die_with_parent();
}

}  // namespace

void die_with_parent() { ::prctl(PR_SET_PDEATHSIG, SIGKILL); }

AsUser::AsUser(std::uint32_t uid, std::uint32_t gid) : switched_(uid != ::geteuid()) {
  if (!switched_) return;
  ::setfsgid(gid);
  ::setfsuid(uid);
  die_with_parent();
}

AsUser::~AsUser() {
  if (!switched_) return;
  ::setfsuid(::geteuid());
  ::setfsgid(::getegid());
  die_with_parent();
}

AsMountOwner::AsMountOwner(std::uint32_t uid, std::uint32_t gid) { become(uid, gid); }

AsMountOwner::~AsMountOwner() { become(own_uid_, own_gid_); }

Result<UniqueFd> pin_path(int root, std::string_view path) {
  UniqueFd at;
  for (const std::string_view part : split(path, '/')) {
    if (part == "..") return fail(ENOENT, "its path is not a plain one");
    const int next =
        ::openat(at ? at.get() : root, std::string{part}.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0) return fail_errno(errno, "looking for it");
    at.reset(next);
  }
  if (!at) return fail(ENOENT, "it has no path");
  return at;
}

Result<UniqueFd> pin_root(std::int32_t pid) {
  return open_file(fmt::format("/proc/{}/root", pid), O_PATH);
}

Result<UniqueFd> open_pinned(int pinned) {
  // O_NONBLOCK: never wait for somebody's lease on the file.
  const std::string path = fmt::format("/proc/self/fd/{}", pinned);
  constexpr int kFlags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  int fd = ::open(path.c_str(), kFlags | O_NOATIME);
  if (fd < 0 && errno == EPERM) fd = ::open(path.c_str(), kFlags);
  if (fd < 0) return fail_errno(errno, "opening it");
  return UniqueFd{fd};
}

Stamp stamp_of(const struct stat& status) {
  return Stamp{.device = status.st_dev,
               .inode = status.st_ino,
               .size = static_cast<std::uint64_t>(status.st_size),
               .modified_ns = to_ns(status.st_mtim),
               .changed_ns = to_ns(status.st_ctim)};
}

std::vector<MountTable::Mount> MountTable::of_device(std::uint64_t device) {
  pollfd change{.fd = file_.get(), .events = POLLPRI, .revents = 0};
  if (!file_ || ::poll(&change, 1, 0) != 0) {
    file_.reset(::open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
    mounts_ = parse_mounts(read_all(file_.get(), kMaxMountTable).value_or(""));
  }
  std::vector<Mount> found;
  for (const Mount& mount : mounts_) {
    if (mount.device == device && found.size() < kMaxMountsTried) found.push_back(mount);
  }
  return found;
}

Result<UniqueFd> pin_inode(const MountTable::Mount& mount, std::uint64_t inode,
                           std::uint64_t generation) {
  const auto low = static_cast<std::uint32_t>(inode);
  const auto high = static_cast<std::uint32_t>(inode >> 32);
  const auto age = static_cast<std::uint32_t>(generation);
  // A struct file_handle: length, type and the words that each file system expects.
  std::array<std::uint32_t, 5> handle{};
  if (mount.type == "ext4" || mount.type == "ext3" || mount.type == "ext2") {
    handle = {8, 0x01, low, age, 0};
  } else if (mount.type == "xfs") {
    handle = {12, 0x81, low, high, age};
  } else if (mount.type == "tmpfs") {
    handle = {12, 0x01, age, low, high};
  }
  if (handle[0] == 0 || generation == 0) return fail(ENOENT, "it cannot be found by its inode");

  // The mount point may since have been covered by another mount.
  ITRACE_TRY(pinned, open_file(mount.point, O_PATH | O_NOFOLLOW));
  struct stat status {};
  if (::fstat(pinned.get(), &status) != 0 || status.st_dev != mount.device) {
    return fail(ENOENT, "its file system is out of reach");
  }
  ITRACE_TRY(folder, open_at(pinned.get(), ".", O_RDONLY | O_DIRECTORY));
  const int fd = ::open_by_handle_at(folder.get(), reinterpret_cast<file_handle*>(handle.data()),
                                     O_PATH | O_CLOEXEC);
  if (fd < 0) return fail(ENOENT, "its inode has gone, or we may not look it up");
  return UniqueFd{fd};
}

}  // namespace itrace::code
