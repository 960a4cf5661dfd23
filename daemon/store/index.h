// The store's snapshots: finding, listing, pinning and removing them. Safe on any thread.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <utility>
#include "daemon/store/catalog.h"
#include "daemon/store/code_shelf.h"
#include "daemon/store/layout.h"
#include "daemon/store/store.h"

namespace itrace {

// Leases must end before it does.
class SnapshotIndex {
 public:
  using Removed = std::function<void(const std::string& id, const std::string& why)>;
  // While one is held, no other thread changes the set of snapshots or pins. Taken before anything
  // else.
  using Turn = std::unique_lock<std::mutex>;

  // A snapshot's files. Those of a deleted one are removed by whoever lets go of them last.
  struct Files {
    SnapshotIndex& store;
    std::uint64_t bytes = 0;
    std::string doomed_name;  // In `incomplete`.

    Files(SnapshotIndex& owner, std::uint64_t size);
    ~Files();
  };

  struct Entry {
    Card card;
    bool pinned = false;
    std::shared_ptr<Files> files;  // Shared with leases.
  };

  using Position = std::pair<std::int64_t, std::string>;  // Time and id.
  using Entries = std::map<Position, Entry>;

  // All three must outlive it.
  SnapshotIndex(const StoreLayout& layout, CodeShelf& shelf, const Catalog& catalog)
      : layout_(layout), shelf_(shelf), catalog_(catalog) {}
  // Before any other use.
  void on_removed(Removed callback) { on_removed_ = std::move(callback); }

  // Brings the index in line with the disk, where somebody may have added or removed folders.
  Result<> rescan();
  // Recovers from the removal of the store's folders.
  Result<> mend();
  // Moves a draft of that name into place.
  Result<> commit(const std::string& id, const std::string& name, v1::Snapshot& manifest,
                  const Catalog::Survey& survey);

  Turn take_turn() { return Turn{disk_mutex_}; }
  const Entries& entries(const Turn& /*turn*/) const { return entries_; }
  Result<> discard(const Turn& turn, const std::string& id, const std::string& why);

  // These four never wait for the disk.
  bool contains(const std::string& id) const;
  std::size_t count() const;
  std::vector<std::string> ids() const;
  std::uint64_t bytes() const { return snapshot_bytes_; }

  // As in Store.
  Result<std::string> list(const ListQuery& query, std::vector<v1::Snapshot>& page);
  Result<> get(const std::string& id, v1::Snapshot& manifest);
  Result<std::unique_ptr<SnapshotLease>> lease(const std::string& id);
  Result<std::string> remove(const std::string& id);
  Result<std::string> pin(const std::string& id, bool pinned);
  std::vector<std::string> unanalysed() const;
  Result<> annotate(const std::string& id, const v1::Analysis& analysis);

 private:
  class Lease;

  // Needs mutex_.
  Result<Entries::iterator> find(const std::string& id);
  // These need a turn.
  void insert(const std::string& id, Card card, bool pinned);
  std::shared_ptr<Files> unlist(const std::string& id);

  const StoreLayout& layout_;
  CodeShelf& shelf_;
  const Catalog& catalog_;
  Removed on_removed_;
  std::atomic<std::uint64_t> snapshot_bytes_{0};

  std::mutex disk_mutex_;
  std::uint64_t deletions_ = 0;

  mutable std::mutex mutex_;  // Guards the rest. Never held while waiting for the disk.
  Entries entries_;
  std::map<std::string, std::int64_t> times_;  // By id.
};

}  // namespace itrace
