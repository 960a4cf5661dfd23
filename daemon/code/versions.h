// What is known of the files that processes have mapped. For the copier's thread alone.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/code/job_queue.h"

namespace itrace {
class CodeShelf;
}  // namespace itrace

namespace itrace::code {

// A handle that keeps the copy on the shelf. Null if the copy is not there.
CodeHandle shelf_handle(CodeShelf& shelf, SavedCode code);
// The same, secured. It looks at the disk.
CodeHandle secured_handle(CodeShelf& shelf, SavedCode code);

// One content of one file.
struct Version {
  SavedCode code;
  std::weak_ptr<const SavedCode> handle;
  bool in_transfer = false;
  std::vector<Job> waiters;    // While in transfer.
  Clock::time_point retry_at;  // If it has a problem.

  // Whether a job can be answered, now or after the transfer, without opening the file again.
  bool settled(const CodeShelf& shelf, const Job& job) const;
  // Null if the copy has gone from the shelf.
  CodeHandle make_handle(CodeShelf& shelf);
};

// The version that was last seen behind a mapping's device, inode and path.
struct Sighting {
  std::shared_ptr<Version> version;
  Stamp stamp;
  std::int64_t valid_from_ns = 0;  // Earlier mappings may have seen another version.
  Clock::time_point verified;      // The stamp held at some moment after this.
  bool by_name = false;            // A stat of the path is enough to verify it.
  bool exact = false;              // No other file can be behind the same numbers.
};

class Versions {
 public:
  static constexpr std::size_t kMaxSightings = 4096;

  // Null if there is none. Valid until the next record().
  Sighting* find(const Job& job);
  void record(const Job& job, Sighting sighting);
  // A new one if the key is unknown. Versions last as long as a sighting or a transfer has them.
  std::shared_ptr<Version> version(const VersionKey& key);
  // Lets every file that a quota refused be tried again at once.
  void forget_refusals();

 private:
  using Key = std::tuple<Kind, std::uint64_t, std::uint64_t, std::uint64_t, std::string>;
  static Key key_of(const Job& job);

  std::map<Key, Sighting> sightings_;
  std::map<VersionKey, std::weak_ptr<Version>> versions_;
};

// As stat gives it.
std::uint64_t device_of(const MappedFile& file);

}  // namespace itrace::code
