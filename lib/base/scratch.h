// The files that a recording is read from, and the temporary ones that reading it may need. Those
// are in $TMPDIR, are private, and go away however the program ends.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "lib/base/bytes.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"
#include "lib/base/mapping.h"

namespace itrace {

// Does not so much as open a device or a FIFO, so the path may come from an untrusted file.
Result<Mapping> map_regular_file(const std::string& path);

// A file without a name, written once and then mapped.
class Spool {
 public:
  static Result<Spool> create();

  // ENOSPC before the file system is full.
  Result<> append(Bytes bytes);
  std::uint64_t size() const { return size_; }
  Result<Mapping> map() const { return Mapping::of_file(fd_.get()); }
  // Opens the file for as long as the spool lives.
  std::string path() const;

 private:
  UniqueFd fd_;
  std::uint64_t size_ = 0;
  std::uint64_t room_ = 0;
};

class ScratchFolder {
 public:
  static Result<std::shared_ptr<ScratchFolder>> create();

  ScratchFolder() = default;
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }

 private:
  void start_janitor();

  std::string path_;
  pid_t janitor_ = -1;
  UniqueFd lifeline_;  // The janitor removes the folder when this closes.
};

}  // namespace itrace
