#include "client/itracectl/commands/export_target.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdio>

#include "lib/base/folder.h"
#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

std::string temporary_name(const std::string& path) {
  return fmt::format("{}.{}.partial", path, ::getpid());
}

}  // namespace

Result<ExportTarget> ExportTarget::open(const std::string& path, mode_t mode) {
  ExportTarget file;
  if (path.empty()) return file;
  struct stat status {};
  // A link is written through, so that /dev/stdout is not replaced.
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    file.fd_.reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode));
  } else {
    const std::string folder = path.substr(0, path.size() - base_name(path).size()) + ".";
    file.path_ = path;
    file.fd_.reset(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode));
    if (!file.fd_ || ::access("/proc/self/fd", X_OK) != 0) {
      const std::string name = temporary_name(path);
      file.fd_.reset(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (file.fd_) file.temporary_ = name;
    }
  }
  if (!file.fd_) return fail_errno(errno, "creating it");
  return file;
}

Result<ExportTarget> ExportTarget::open_bundle(const std::string& path) {
  constexpr std::string_view kJson = ".json";
  const bool named = path.ends_with(kJson);
  const std::string folder = named ? path.substr(0, path.size() - kJson.size()) + ".files" : path;
  const bool created = ::mkdir(folder.c_str(), 0700) == 0;
  if (!created && errno != EEXIST) return fail_errno(errno, "creating it");
  ITRACE_TRY(fd, open_file(folder, O_RDONLY | O_DIRECTORY));
  if (const auto names = list_folder(fd.get()); !names || !names->empty()) {
    return fail(EEXIST, fmt::format("the folder {} is not empty", folder), "name a new one");
  }
  // Somebody else's folder stays as it is. The files in it are private all the same.
  ::fchmod(fd.get(), 0700);
  auto target = open(named ? path : folder + "/trace.json", 0600);
  if (!target) {
    if (created) ::rmdir(folder.c_str());
    return target;
  }
  target->folder_ = std::move(fd);
  if (created) target->created_ = folder;
  if (named) target->prefix_ = std::string(base_name(folder)) + "/";
  return target;
}

Result<UniqueFd> ExportTarget::open_in_bundle(const std::string& name) const {
  if (!folder_ || name != base_name(name)) return fail(EINVAL, "that is no file of a bundle");
  ITRACE_TRY(file, open_at(folder_.get(), name,
                           O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK, 0600));
  // The folder's owner could have put a file of their own there.
  struct stat status {};
  struct stat ours {};
  if (::fstat(file.get(), &status) != 0 || status.st_nlink != 1 || ::fstat(fd(), &ours) != 0 ||
      status.st_uid != ours.st_uid) {
    return fail(EEXIST, name + " was put in the folder by somebody else", "name a new folder");
  }
  return std::move(file);
}

Result<> ExportTarget::commit() {
  if (path_.empty()) {
    folder_.reset();
    return {};
  }
  if (temporary_.empty()) {
    const std::string name = temporary_name(path_);
    if (::linkat(AT_FDCWD, fmt::format("/proc/self/fd/{}", fd_.get()).c_str(), AT_FDCWD,
                 name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return fail_errno(errno, "creating it");
    }
    temporary_ = name;
  }
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) return fail_errno(errno, "creating it");
  temporary_.clear();
  folder_.reset();
  return {};
}

void ExportTarget::discard() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
  if (!folder_) return;
  for (const std::string& name : list_folder(folder_.get()).value_or(std::vector<std::string>{})) {
    ::unlinkat(folder_.get(), name.c_str(), 0);
  }
  if (!created_.empty()) ::rmdir(created_.c_str());
}

bool is_same_file(const std::string& one, const std::string& other) {
  struct stat first {};
  struct stat second {};
  return ::stat(one.c_str(), &first) == 0 && ::stat(other.c_str(), &second) == 0 &&
         S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace itrace::ctl
