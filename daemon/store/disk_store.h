// The one implementation of Store. store.cc has its index, and room.cc its limits.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "daemon/loop/worker.h"
#include "daemon/store/catalog.h"
#include "daemon/store/code_shelf.h"
#include "daemon/store/disk_limit.h"
#include "daemon/store/eviction.h"
#include "daemon/store/layout.h"
#include "daemon/store/store.h"

namespace itrace {

// Drafts, leases and reservations must end before it does.
class DiskStore final : public Store {
 public:
  // Bounds the index, and stays below the number of links that a file may have.
  static constexpr std::size_t kMaxSnapshots = 20000;

  DiskStore(StoreLayout layout, const StoreConfig& config);
  // Brings the index in line with the disk, where somebody may have added or removed folders.
  Result<> rescan();

  void configure(const StoreConfig& config) override;
  void on_removed(std::function<void(const std::string&, const std::string&)> callback) override;
  Result<std::unique_ptr<PendingSnapshot>> begin(const std::string& id, const std::string& service,
                                                 std::uint64_t bytes) override;
  void vacuum() override;
  bool contains(const std::string& id) const override;
  void status(v1::StoreStatus& status) const override;
  Result<std::string> list(const ListQuery& query, std::vector<v1::Snapshot>& page) override;
  Result<> get(const std::string& id, v1::Snapshot& manifest) override;
  Result<std::unique_ptr<SnapshotLease>> lease(const std::string& id) override;
  Result<std::string> remove(const std::string& id) override;
  Result<std::string> pin(const std::string& id, bool pinned) override;
  const std::string& code_dir() const override { return code_dir_; }
  CodeShelf& code_shelf() override { return shelf_; }
  Result<std::shared_ptr<CodeReservation>> reserve_code(std::uint64_t bytes, bool needed) override;
  std::uint64_t max_size() const override;

 private:
  class Reservation;
  class Lease;

  // A snapshot's files. Those of a deleted one are removed by whoever lets go of them last.
  struct Files {
    DiskStore& store;
    std::uint64_t bytes = 0;
    std::string doomed_name;  // In `incomplete`.

    Files(DiskStore& owner, std::uint64_t size);
    ~Files();
  };

  struct Entry {
    Card card;
    bool pinned = false;
    std::shared_ptr<Files> files;  // Shared with leases.
  };

  using Position = std::pair<std::int64_t, std::string>;  // Time and id.
  using Entries = std::map<Position, Entry>;

  // The snapshots as the eviction rules see them.
  struct Census {
    std::vector<Tenant> tenants;
    std::vector<Entries::const_iterator> entries;  // Valid while disk_mutex_ is held.
  };

  // Bytes that may still be written under each limit. Negative where it is exceeded.
  struct Room {
    std::int64_t in_store = 0;
    std::int64_t on_disk = 0;

    std::int64_t least() const { return std::min(in_store, on_disk); }
  };

  // Who wants room, and how much.
  struct Demand {
    std::optional<std::string> service;  // Null for code.
    bool needed = true;                  // By a snapshot, and not merely to be cached.
    std::uint64_t bytes = 0;
  };

  // These need mutex_.
  Result<Entries::iterator> find(const std::string& id);

  // These need disk_mutex_.
  void insert(const std::string& id, Card card, bool pinned);
  std::shared_ptr<Files> unlist(const std::string& id);
  Result<> discard(const std::string& id, const std::string& why);
  Census census(const std::string& service) const;  // That service gets the number 0.
  void evict(const Census& census, std::size_t index, const std::string& why);
  Result<> make_room(const Demand& demand);
  bool frees_enough(const Census& census, const std::vector<std::size_t>& victims,
                    CodeShelf::Rank reach, std::int64_t lacking) const;
  void keep_to_share(const std::string& service, std::uint64_t bytes);

  // These need neither.
  Result<> commit(const std::string& id, const std::string& name, v1::Snapshot& manifest,
                  const Catalog::Survey& survey);
  // Recovers from the removal of its folders.
  Result<> mend();
  void expire();
  StoreConfig config() const;
  std::uint64_t used() const;
  // For what a snapshot has `needed`, or else for code that is only cached.
  Room room(bool needed = true);
  Failure no_room(std::uint64_t bytes);

  const StoreLayout layout_;
  const std::string code_dir_;
  CodeShelf shelf_{layout_};
  const Catalog catalog_{layout_, shelf_};
  std::function<void(const std::string&, const std::string&)> on_removed_;

  std::atomic<std::uint64_t> snapshot_bytes_{0};
  std::atomic<std::uint64_t> reserved_bytes_{0};
  std::atomic<std::uint64_t> written_bytes_{0};  // Of those.
  // The file system, as last seen.
  std::atomic<std::uint64_t> disk_size_{0};
  std::atomic<std::uint64_t> disk_free_{0};

  std::mutex disk_mutex_;  // Orders changes to the set of snapshots and pins. Taken first.
  std::uint64_t deletions_ = 0;

  mutable std::mutex mutex_;  // Guards the rest. Never held while waiting for the disk.
  StoreConfig config_;
  DiskLimit disk_limit_;
  Entries entries_;
  std::map<std::string, std::int64_t> times_;  // By id.

  Worker helper_{"itraced-sync", 16};
};

}  // namespace itrace
