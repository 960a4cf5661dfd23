#include "client/itracectl/export_target.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cstdio>

#include "lib/base/text.h"
#include "lib/snapshot/folder.h"

namespace itrace::ctl {
namespace {

std::string temporary_name(const std::string& path) {
  return fmt::format("{}.{}.partial", path, ::getpid());
}

}  // namespace

Result<ExportFile> ExportFile::open(const std::string& path) {
  ExportFile file;
  if (path.empty()) return file;
  struct stat status {};
  // A link is written through, so that /dev/stdout is not replaced.
  if (::lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    file.fd_.reset(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  } else {
    const std::string folder = path.substr(0, path.size() - base_name(path).size()) + ".";
    file.path_ = path;
    file.fd_.reset(::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    if (!file.fd_ || ::access("/proc/self/fd", X_OK) != 0) {
      const std::string name = temporary_name(path);
      file.fd_.reset(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (file.fd_) file.temporary_ = name;
    }
  }
  if (!file.fd_) return fail_errno(errno, "creating it");
  return file;
}

ExportFile::ExportFile(ExportFile&& other) noexcept
    : fd_(std::move(other.fd_)),
      path_(std::move(other.path_)),
      temporary_(std::exchange(other.temporary_, {})) {}

ExportFile::~ExportFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

Result<> ExportFile::commit() {
  if (path_.empty()) return {};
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
  return {};
}

Result<ExportFolder> ExportFolder::create(const std::string& path) {
  const bool created = ::mkdir(path.c_str(), 0700) == 0;
  if (!created && errno != EEXIST) return fail_errno(errno, "creating it");
  ITRACE_TRY(fd, open_file(path, O_RDONLY | O_DIRECTORY));
  if (const auto names = list_folder(fd.get()); !names || !names->empty()) {
    return fail(EEXIST, fmt::format("the folder {} is not empty", path), "name a new one");
  }
  ExportFolder folder;
  folder.fd_ = std::move(fd);
  if (created) folder.created_ = path;
  return folder;
}

ExportFolder::~ExportFolder() {
  if (!fd_) return;
  for (const std::string& name : list_folder(fd_.get()).value_or(std::vector<std::string>{})) {
    ::unlinkat(fd_.get(), name.c_str(), 0);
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
