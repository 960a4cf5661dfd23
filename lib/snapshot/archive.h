// The `.itrace` file: the contents of a snapshot's folder, as tar + zstd.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"
#include "lib/base/units.h"

namespace itrace {

// Makes the archive piece by piece, in a few MiB of memory and on the caller's thread. A snapshot
// gives the same bytes every time, however they are pulled, so a download resumes by skipping.
class ArchiveStream {
 public:
  // `dir` is the snapshot's open folder, and must outlive the stream. A `summary` comes last, so
  // that it changes only the archive's end.
  static Result<std::unique_ptr<ArchiveStream>> open(int dir, std::string summary = {});
  // Of just these files. Each is opened when its turn comes.
  using Open = std::function<Result<UniqueFd>(const std::string& name)>;
  static Result<std::unique_ptr<ArchiveStream>> open(const std::vector<std::string>& names,
                                                     Open open_file, std::string summary = {});
  virtual ~ArchiveStream() = default;

  // Fills `buffer` with the next bytes and returns their count, which is short only at the end.
  virtual Result<std::size_t> read(MutableBytes buffer) = 0;
  // Reads all the rest.
  Result<> drain(const std::function<Result<>(Bytes)>& write);
};

// Whether a file that starts with these four or more bytes may be an archive.
bool looks_like_archive(Bytes start);

struct ExtractLimits {
  // The sum of the files' sizes. Extraction also stops short of filling the file system.
  std::uint64_t max_bytes = 64 * kGiB;
  std::size_t max_entries = 200000;
};

// Unpacks into the empty folder `target`, for the calling user alone, so that manifest.json lands
// in `target` itself even if the archive wraps it in one folder. Anything but regular files and
// folders with paths inside `target` is refused. A failure leaves `target` empty.
Result<> extract_archive(int fd, int target, const ExtractLimits& limits = {});
Result<> extract_archive(Bytes archive, int target, const ExtractLimits& limits = {});

}  // namespace itrace
