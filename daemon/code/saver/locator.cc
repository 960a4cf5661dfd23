#include "daemon/code/saver/locator.h"

#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <chrono>

#include "daemon/code/saver/unwritten.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"

namespace itrace::code {
namespace {

constexpr std::size_t kMaxWitnesses = 1024;
constexpr std::string_view kDeleted = " (deleted)";
constexpr std::int64_t kZfsMagic = 0x2fc12fc1;
constexpr std::int64_t kBcachefsMagic = 0xca451a4e;
constexpr unsigned long kGetGeneration = _IOR('v', 1, long);  // FS_IOC_GETVERSION

bool is_among(std::int64_t type, std::initializer_list<std::int64_t> types) {
  return std::find(types.begin(), types.end(), type) != types.end();
}

bool is_local(std::int64_t type) {
  return is_among(
      type, {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC, RAMFS_MAGIC,
             F2FS_SUPER_MAGIC, SQUASHFS_MAGIC, EROFS_SUPER_MAGIC_V1, kZfsMagic, kBcachefsMagic});
}

// Whether the kernel names a mapping of `file` as the order does.
bool maps_alike(int file, const Order& order) {
  const auto mapping = Mapping::create(file, kPageSize, PROT_NONE, MAP_PRIVATE);
  if (!mapping) return false;
  const std::string start =
      fmt::format("{:08x}-", reinterpret_cast<std::uintptr_t>(mapping->bytes().data()));
  const std::string maps = read_file("/proc/self/maps").value_or("");
  for (const std::string_view line : split(maps, '\n')) {
    const auto fields = split(line, ' ');
    if (fields.size() < 5 || !line.starts_with(start)) continue;
    return fields[3] == fmt::format("{:02x}:{:02x}", major(order.device), minor(order.device)) &&
           parse_number<std::uint64_t>(fields[4]) == order.inode;
  }
  return false;
}

// Where stat and the kernel's record of the mapping give different numbers. btrfs gives each
// subvolume a device of its own. On overlayfs, by kernel version, the record names the overlay or
// the layer below it, and stat may add the layer's number to the inode's highest bits.
bool is_alias(const Located& found, const Order& order) {
  const bool same_inode = is_same_layered_inode(found.stamp.inode, order.inode);
  if (same_inode && found.file_system == OVERLAYFS_SUPER_MAGIC) return true;
  return maps_alike(found.file.get(), order);
}

bool same_generation(const Located& found, const Order& order) {
  long generation = 0;  // The kernel writes an int.
  return order.generation == 0 || !found.local ||
         ::ioctl(found.file.get(), kGetGeneration, &generation) != 0 ||
         static_cast<std::uint32_t>(generation) == static_cast<std::uint32_t>(order.generation);
}

// Whether the content may have changed since it was mapped, as `cp new old` does to one inode.
bool rewritten(const Stamp& stamp, const Order& order, bool still_mapped) {
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  // A time in the future comes from another clock, and says nothing.
  const std::int64_t future = (now + std::chrono::seconds{1}).count();
  if (stamp.changed_ns <= order.mapped_at_ns || stamp.changed_ns > future) return false;
  if (stamp.modified_ns > order.mapped_at_ns && stamp.modified_ns <= future) return true;
  // Either an unlink, rename or chmod, or a `cp -p` that set the time back. The process itself or
  // the version that we know must vouch for it.
  return !still_mapped && (stamp.modified_ns != order.known.modified_ns ||
                           stamp.size != order.known.size || stamp.inode != order.known.inode);
}

Result<Located> describe(int pinned) {
  struct stat status {};
  if (::fstat(pinned, &status) != 0) return fail_errno(errno, "examining it");
  if (!S_ISREG(status.st_mode)) return fail(ENOENT, "what is in its place is not a regular file");
  Located found;
  found.stamp = stamp_of(status);
  found.owner = status.st_uid;
  return found;
}

Result<> identify_file_system(int pinned, Located& found, const Order& order) {
  struct statfs system {};
  if (::fstatfs(pinned, &system) != 0) return fail_errno(errno, "examining its file system");
  found.file_system = system.f_type;
  found.local = is_local(system.f_type);
  // A FUSE server claims any owner that it likes.
  if (system.f_type == FUSE_SUPER_MAGIC) found.owner = order.uid;
  return {};
}

// Opens what is pinned, if it is the file of the order.
Result<Located> verify(const Result<UniqueFd>& pinned, const Order& order, bool still_mapped) {
  const auto other = [] { return fail(ENOENT, "another file has taken its place"); };
  if (!pinned) return fail(pinned.error());
  ITRACE_TRY(found, describe(pinned->get()));
  if (found.stamp == order.known) return std::move(found);
  const bool exact = found.stamp.device == order.device && found.stamp.inode == order.inode;
  ITRACE_CHECK(identify_file_system(pinned->get(), found, order));
  if (!exact &&
      !is_among(found.file_system, {OVERLAYFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, kBcachefsMagic})) {
    return other();
  }
  // As ourselves first, for a program that its user may run and not read; then as the user, for a
  // server that distrusts root.
  auto file = open_pinned(pinned->get());
  if (!file) {
    const AsUser user{order.uid, order.gid};
    file = open_pinned(pinned->get());
  }
  if (!file) return fail(file.error());
  found.file = std::move(*file);
  if (!(exact || is_alias(found, order)) || !same_generation(found, order)) return other();
  if (rewritten(found.stamp, order, still_mapped)) {
    return fail(ESTALE, "the file was changed after it was mapped");
  }
  return std::move(found);
}

// Such a mount tells a stranger nothing but that it is FUSE.
bool shuts_us_out(const Result<UniqueFd>& pinned) {
  struct stat status {};
  struct statfs system {};
  return pinned && ::fstat(pinned->get(), &status) != 0 && errno == EACCES &&
         ::fstatfs(pinned->get(), &system) == 0 && system.f_type == FUSE_SUPER_MAGIC;
}

Result<UniqueFd> pin_as_user(const Result<UniqueFd>& root, std::string_view path,
                             const Order& order) {
  if (!root) return fail(ENOENT, "the process had gone");
  const AsUser user{order.uid, order.gid};
  return pin_path(root->get(), path);
}

// One search, which ends at the first file with the right identity.
class Search {
 public:
  explicit Search(const Order& order) : order_(order), path_(text_in(order.text)) {}

  bool through_process() {
    const auto name =
        fmt::format("/proc/{}/map_files/{:x}-{:x}", order_.pid, order_.start, order_.end);
    if (quietly(open_file(name, O_PATH))) return true;
    if (order_.held >= 0 &&
        quietly(open_file(fmt::format("/proc/{}/fd/{}", ::getppid(), order_.held), O_PATH)))
      return true;
    // This needs fewer capabilities, and finds a deleted program whose mapping has been split.
    return quietly(open_file(fmt::format("/proc/{}/exe", order_.pid), O_PATH));
  }

  bool below(const Result<UniqueFd>& root) {
    struct stat status {};
    if (!root || !path_.starts_with('/') || ::fstat(root->get(), &status) != 0) return false;
    // Most processes share one root. Those of other mount namespaces differ in the mount's id.
    struct statx mount {};
    ::statx(root->get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &mount);
    const std::array<std::uint64_t, 3> identity{status.st_dev, status.st_ino, mount.stx_mnt_id};
    if (std::count(tried_.begin(), tried_.end(), identity) != 0) return false;
    tried_.push_back(identity);
    return consider(pin_as_user(root, path_, order_));
  }

  bool by_inode(const MountTable::Mount& mount) {
    auto found = verify(pin_inode(mount, order_.inode, order_.generation), order_, false);
    return (found || found.error().code == ESTALE) && settle(std::move(found));
  }

  Result<Located> result() {
    if (!result_ && result_.error().code == ENOENT && path_.ends_with(kDeleted)) {
      return fail(ENOENT, "it had been deleted, and the process was out of reach");
    }
    return std::move(result_);
  }

 private:
  bool settle(Result<Located> found) {
    result_ = std::move(found);
    return true;
  }

  bool quietly(const Result<UniqueFd>& pinned) {
    std::optional<AsMountOwner> owner;
    if (shuts_us_out(pinned)) owner.emplace(order_.uid, order_.gid);
    auto found = verify(pinned, order_, true);
    if (found && owner) found->only_for = {order_.uid, order_.gid};
    return (found || found.error().code == ESTALE) && settle(std::move(found));
  }

  // Keeps the most telling reason for a failure.
  bool consider(const Result<UniqueFd>& pinned) {
    auto found = verify(pinned, order_, false);
    if (found || found.error().code == ESTALE) return settle(std::move(found));
    if (!explained_ && (pinned || pinned.error().code == EACCES)) {
      result_ = fail(ENOENT, found.error().message);
      explained_ = true;
    }
    return false;
  }

  const Order& order_;
  const std::string path_;
  std::vector<std::array<std::uint64_t, 3>> tried_;
  Result<Located> result_ = fail(ENOENT, "it had gone before it could be copied");
  bool explained_ = false;
};

}  // namespace

Result<Located> Locator::find_mapped(const Order& order) {
  Search search{order};
  if (search.through_process() || search.below(pin_root(order.pid))) {
    if (witnesses_.size() >= kMaxWitnesses) witnesses_.clear();
    witnesses_[order.device] = order.pid;
    return search.result();
  }
  for (const std::int32_t pid : order.ancestors) {
    if (pid > 0 && search.below(pin_root(pid))) return search.result();
  }
  // The daemon's sandbox may hide folders that the first process still sees.
  if (search.below(open_file("/", O_PATH)) || search.below(pin_root(1))) return search.result();

  // The process ran in a chroot or container, and has gone; or the file has been moved.
  const auto witness = witnesses_.find(order.device);
  if (witness != witnesses_.end() && search.below(pin_root(witness->second))) {
    return search.result();
  }
  for (const MountTable::Mount& mount : mounts_.of_device(order.device)) {
    if (search.by_inode(mount) || search.below(open_file(mount.point, O_PATH | O_NOFOLLOW))) break;
  }
  return search.result();
}

Result<Located> Locator::find_jit_map(const Order& order) {
  auto root = pin_root(order.ancestors[0]);
  // After a crash the process has gone. Its file is the machine's unless it had its own pids.
  const std::string path = text_in(order.text);
  if (!root && (path == fmt::format("/tmp/perf-{}.map", order.pid) ||
                path.ends_with(fmt::format("/jit-{}.dump", order.pid)))) {
    root = pin_root(1);
    if (!root) root = open_file("/", O_PATH);
  }
  const auto none = [] { return fail(ENOENT, "there is no JIT map"); };
  const auto pinned = pin_as_user(root, path, order);
  auto found = pinned ? describe(pinned->get()) : none();
  // File times are a tick behind the clock.
  constexpr std::int64_t kTickNs = 20'000'000;
  if (!found || found->owner != order.uid || found->stamp.changed_ns + kTickNs < order.mapped_at_ns)
    return none();
  if (path.ends_with(".dump")) {
    const AsUser user{order.uid, order.gid};
    found->unwritten = unwritten_bytes(order.ancestors[0], base_name(path));
    if (const auto now = describe(pinned->get()); !now || now->stamp != found->stamp)
      found->unwritten.clear();
    found->stamp.size += found->unwritten.size();
  }
  if (found->stamp == order.known) return found;
  ITRACE_CHECK(identify_file_system(pinned->get(), *found, order));
  const AsUser user{order.uid, order.gid};
  ITRACE_TRY(file, open_pinned(pinned->get()));
  found->file = std::move(file);
  return found;
}

}  // namespace itrace::code
