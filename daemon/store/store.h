// The snapshots on disk: publishing, listing, limits and eviction.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace {

namespace v1 {
class Analysis;
class Snapshot;
class StoreStatus;
}  // namespace v1

class CodeShelf;

// A snapshot being written. It leaves nothing behind unless it is published.
class PendingSnapshot {
 public:
  virtual ~PendingSnapshot() = default;

  // Names are relative to the snapshot's folder; missing parents are made.
  virtual Result<UniqueFd> create(const std::string& name) = 0;
  // The same, but `fill` writes the file on another thread, which then syncs it, while the caller
  // goes on. What `fill` uses must outlive this object. Its failure comes from publish().
  virtual Result<> create_behind(const std::string& name, std::function<Result<>(int fd)> fill) = 0;
  // Hard-links a file of the code cache.
  virtual Result<> link(const std::string& source, const std::string& name) = 0;
  // Writes the manifest, makes everything durable and moves the folder into place. Fills in the
  // manifest's `format_version`, `path` and `size_bytes`. With `root_only`, nobody else can enter
  // it.
  virtual Result<> publish(v1::Snapshot& manifest) = 0;
};

// Keeps a snapshot's files whole while they are read, even if it is deleted meanwhile.
class SnapshotLease {
 public:
  virtual ~SnapshotLease() = default;
  virtual const std::string& id() const = 0;
  virtual int dir() const = 0;
};

// Room for a copy of code or for history, which counts as taken for as long as this lives.
class CodeReservation {
 public:
  virtual ~CodeReservation() = default;
  // So much is on the disk by now, and so already missing from its free space.
  virtual void wrote(std::uint64_t bytes) = 0;
};

struct ListQuery {
  Matcher match;
  std::int64_t since_ns = 0;  // Since the epoch.
  std::string page_token;
  std::size_t page_size = 100;
};

// Every method is safe on any thread. Only those marked "quick" may be called on the loop: the
// others wait for the disk. An `id` is an id, a unique prefix or "latest", and is only ever looked
// up in the index, never used as a path.
class Store {
 public:
  // Locks `state_dir` against other daemons, and clears away half-written snapshots.
  static Result<std::unique_ptr<Store>> open(const std::string& state_dir,
                                             const StoreConfig& config);
  virtual ~Store() = default;

  // Quick.
  virtual void configure(const StoreConfig& config) = 0;
  // Called on any thread for each snapshot that is deleted or evicted. Set it before any other use.
  virtual void on_removed(std::function<void(const std::string& id, const std::string& why)>) = 0;

  // Makes room for `bytes` on behalf of `service`, within the limits, or fails with ENOSPC.
  virtual Result<std::unique_ptr<PendingSnapshot>> begin(const std::string& id,
                                                         const std::string& service,
                                                         std::uint64_t bytes) = 0;
  // Applies the limits on age and size. The daemon calls it now and then.
  virtual void vacuum() = 0;

  // Quick. Takes a full id.
  virtual bool contains(const std::string& id) const = 0;
  // Quick.
  virtual void status(v1::StoreStatus& status) const = 0;
  // Appends summaries, oldest first, and returns the next page's token.
  virtual Result<std::string> list(const ListQuery& query, std::vector<v1::Snapshot>& page) = 0;
  virtual Result<> get(const std::string& id, v1::Snapshot& manifest) = 0;
  virtual Result<std::unique_ptr<SnapshotLease>> lease(const std::string& id) = 0;
  // Both return the full id.
  virtual Result<std::string> remove(const std::string& id) = 0;
  virtual Result<std::string> pin(const std::string& id, bool pinned) = 0;

  // Quick. Oldest first.
  virtual std::vector<std::string> ids() const = 0;
  // Quick. Those that have yet to be uploaded, and so are evicted last.
  virtual void set_waiting(std::set<std::string> ids) = 0;

  // Those that may be crashes and have no analysis, newest first.
  virtual std::vector<std::string> unanalysed() const = 0;
  // Keeps it beside the snapshot of that full id.
  virtual Result<> annotate(const std::string& id, const v1::Analysis& analysis) = 0;

  // Quick.
  virtual const std::string& path() const = 0;
  // Room for the long history, for which nothing is evicted.
  virtual Result<std::shared_ptr<CodeReservation>> reserve_spare(std::uint64_t bytes) = 0;

  // The folder of the code cache, on the same file system.
  virtual const std::string& code_dir() const = 0;
  // The files in that folder.
  virtual CodeShelf& code_shelf() = 0;
  // Code that a snapshot has `needed` also displaces the cached code of running programs.
  virtual Result<std::shared_ptr<CodeReservation>> reserve_code(std::uint64_t bytes,
                                                                bool needed) = 0;
  // Quick. The configured max_size, in bytes.
  virtual std::uint64_t max_size() const = 0;
};

}  // namespace itrace
