// Where an export goes. One that fails leaves nothing behind, and replaces nothing.
#pragma once

#include <string>

#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace::ctl {

class ExportTarget {
 public:
  // An empty `path` is standard output. A device or FIFO is written to as it is.
  static Result<ExportTarget> open(const std::string& path, mode_t mode = 0666);
  // A bundle holds copies of code, so it is private. `path` is a new or empty folder, or the name
  // of its description, whose files then go in a folder beside it.
  static Result<ExportTarget> open_bundle(const std::string& path);

  // The export, or the bundle's description.
  int fd() const { return fd_ ? fd_.get() : STDOUT_FILENO; }
  // For appending. `name` is not trusted.
  Result<UniqueFd> open_in_bundle(const std::string& name) const;
  // What the description calls the bundle's folder.
  const std::string& bundle_prefix() const { return prefix_; }

  // Gives the file its name.
  Result<> commit();
  // Call it last. It removes whatever has not been committed.
  void discard();

 private:
  UniqueFd fd_;
  std::string path_;       // Empty if there is nothing to name.
  std::string temporary_;  // Its name until then, where a file cannot be without one.
  UniqueFd folder_;
  std::string created_;  // The folder's path, if it did not exist.
  std::string prefix_;
};

bool is_same_file(const std::string& one, const std::string& other);

}  // namespace itrace::ctl
