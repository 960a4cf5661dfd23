#include "daemon/store/layout.h"

#include <fmt/core.h>
#include <grp.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <thread>
#include <vector>

#include "lib/base/folder.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::array<std::string_view, 10> kOwnNames{
    "snapshots",  "pins",      "index", "code",     "incomplete",
    "lost+found", "summaries", "bugs",  "bugs.new", "history"};

std::optional<gid_t> reader_group() {
  group entry{};
  group* found = nullptr;
  std::vector<char> buffer(kMiB);
  ::getgrnam_r("itrace", &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return entry.gr_gid;
}

Result<UniqueFd> open_root(const std::string& path) {
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    ::mkdir(path.substr(0, end).c_str(), 0755);  // A failure shows below.
  }
  if (::mkdir(path.c_str(), 0750) != 0 && errno != EEXIST) {
    const int cause = errno;
    return fail_errno(cause, "making the state directory " + printable(path),
                      "run as root, or choose another with --state-dir");
  }
  ITRACE_TRY(root, open_file(path, O_RDONLY | O_DIRECTORY));
  // A child of a daemon that was just killed shares the lock until it calls exec.
  for (int tries = 0; tries < 20; ++tries) {
    if (::flock(root.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return std::move(root);
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
  }
  return fail(EBUSY, fmt::format("another itraced is using {}", printable(path)),
              "stop it, or choose another --state-dir");
}

Result<UniqueFd> open_own_folder(const StoreLayout& layout, const std::string& name) {
  const std::string path = printable(layout.path + "/" + name);
  if (::mkdirat(layout.root.get(), name.c_str(), 0700) != 0 && errno != EEXIST) {
    const int cause = errno;
    return fail_errno(cause, "making " + path);
  }
  auto folder = open_at(layout.root.get(), name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  struct stat status {};
  if (!folder || ::fstat(folder->get(), &status) != 0 || status.st_uid != ::geteuid()) {
    return fail(EPERM, path + " is not a folder of the daemon's own user",
                "move it away, or choose another --state-dir");
  }
  return folder;
}

// Whether `name` in `parent` is still the folder that `fd` holds.
bool is_in_place(int parent, const std::string& name, const UniqueFd& fd) {
  struct stat named {};
  struct stat held {};
  return ::fstatat(parent, name.c_str(), &named, 0) == 0 && ::fstat(fd.get(), &held) == 0 &&
         named.st_dev == held.st_dev && named.st_ino == held.st_ino;
}

// Other threads may be using the number.
Result<> replace(const UniqueFd& fd, const Result<UniqueFd>& with) {
  if (!with) return fail(with.error());
  if (::dup3(with->get(), fd.get(), O_CLOEXEC) < 0)
    return fail_errno(errno, "opening the store anew");
  return {};
}

template <typename Layout>
auto folders_of(Layout& layout) {
  return std::array{
      std::pair{"snapshots", &layout.snapshots}, std::pair{"pins", &layout.pins},
      std::pair{"index", &layout.index},         std::pair{"code", &layout.code},
      std::pair{"summaries", &layout.summaries}, std::pair{"incomplete", &layout.incomplete}};
}

void clear(int dir) {
  for (const auto& name : list_folder(dir, SIZE_MAX).value_or(std::vector<std::string>{})) {
    if (auto gone = remove_tree(dir, name); !gone) log::warn("{}", gone.error().describe());
  }
}

// A directory that holds other people's files keeps the access that they gave it.
Result<> share_root(const StoreLayout& layout) {
  struct stat status {};
  ITRACE_TRY(names, list_folder(layout.root.get()));
  const bool only_ours = std::all_of(names.begin(), names.end(), [](const std::string& name) {
    return std::count(kOwnNames.begin(), kOwnNames.end(), name) != 0;
  });
  if (!only_ours || ::fstat(layout.root.get(), &status) != 0 || status.st_uid != ::geteuid() ||
      (status.st_mode & S_IXOTH) != 0) {
    return {};
  }
  return layout.share(layout.root.get(), ".", true);
}

}  // namespace

Result<StoreLayout> StoreLayout::open(const std::string& state_dir) {
  StoreLayout layout;
  ITRACE_TRY(root, open_root(state_dir));
  layout.root = std::move(root);
  std::array<char, PATH_MAX> absolute{};
  if (::realpath(state_dir.c_str(), absolute.data()) == nullptr) {
    return fail_errno(errno, "resolving the state directory");
  }
  layout.path = absolute.data();

  const bool had_code = ::faccessat(layout.root.get(), "code", F_OK, 0) == 0;
  for (const auto& [name, fd] : folders_of(layout)) {
    ITRACE_TRY(folder, open_own_folder(layout, name));
    *fd = std::move(folder);
  }
  clear(layout.incomplete.get());
  // The index leaves out the size of files that it expects to be counted as code.
  if (!had_code) clear(layout.index.get());

  layout.readers = reader_group();
  if (auto shared = layout.share(layout.root.get(), "snapshots", true); !shared) {
    log::warn("only the daemon's user can read snapshots in place: {}", shared.error().describe());
    layout.readers.reset();
  } else if (auto reachable = share_root(layout); !reachable) {
    log::warn("{}", reachable.error().describe());
  }
  return layout;
}

Result<bool> StoreLayout::mend() const {
  if (!is_in_place(AT_FDCWD, path, root)) ITRACE_CHECK(replace(root, open_root(path)));
  bool mended = false;
  for (const auto& [name, fd] : folders_of(*this)) {
    if (is_in_place(root.get(), name, *fd)) continue;
    ITRACE_CHECK(replace(*fd, open_own_folder(*this, name)));
    mended = true;
  }
  if (!mended) return false;
  log::warn("folders of {} had been removed, and were made anew", path);
  ITRACE_CHECK(share(root.get(), "snapshots", true));
  ITRACE_CHECK(share_root(*this));
  return true;
}

Result<> StoreLayout::share(int dir, const std::string& name, bool folder) const {
  const mode_t mode = (folder ? 0750 : 0640) & (readers ? 0770 : 0700);
  if ((readers && ::fchownat(dir, name.c_str(), static_cast<uid_t>(-1), *readers, 0) != 0) ||
      ::fchmodat(dir, name.c_str(), mode, 0) != 0) {
    const int cause = errno;
    return fail_errno(cause, fmt::format("giving {} to the group itrace", printable(name)),
                      "grant CAP_CHOWN, or run the daemon in that group");
  }
  return {};
}

std::uint64_t disk_bytes(const struct stat& status) {
  return static_cast<std::uint64_t>(std::max<std::int64_t>(status.st_size, status.st_blocks * 512));
}

Result<> make_durable(int fd, std::string_view what) {
  if (::fsync(fd) == 0 || errno == EINVAL) return {};  // Some file systems cannot sync a folder.
  const int cause = errno;
  return fail_errno(cause, fmt::format("writing {} to disk", printable(what)),
                    "check the disk and its free space");
}

}  // namespace itrace
