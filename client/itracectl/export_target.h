// Where an export goes. One that fails leaves nothing behind, and replaces nothing.
#pragma once

#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace::ctl {

class ExportFile {
 public:
  // An empty `path` is standard output. A device or FIFO is written to as it is.
  static Result<ExportFile> open(const std::string& path);

  ExportFile() = default;
  ExportFile(ExportFile&& other) noexcept;
  ExportFile& operator=(ExportFile&&) = delete;
  ~ExportFile();

  int fd() const { return fd_ ? fd_.get() : STDOUT_FILENO; }
  // Gives the file its name.
  Result<> commit();

 private:
  UniqueFd fd_;
  std::string path_;       // Empty if there is nothing to name.
  std::string temporary_;  // Its name until then, where a file cannot be without one.
};

class ExportFolder {
 public:
  // The folder may exist if it is empty.
  static Result<ExportFolder> create(const std::string& path);

  ExportFolder() = default;
  ExportFolder(ExportFolder&&) = default;
  ExportFolder& operator=(ExportFolder&&) = delete;
  ~ExportFolder();

  int fd() const { return fd_.get(); }
  void keep() { fd_.reset(); }

 private:
  UniqueFd fd_;
  std::string created_;  // Its path, if it did not exist.
};

bool is_same_file(const std::string& one, const std::string& other);

}  // namespace itrace::ctl
