// The store's limits: reserving room before anything is written, and evicting to make it. Safe on
// any thread.
#pragma once

#include <optional>
#include <set>
#include "daemon/store/disk_limit.h"
#include "daemon/store/eviction.h"
#include "daemon/store/index.h"

namespace itrace {

// Reservations must end before it does.
class Room {
 public:
  // Bounds the index, and stays below the number of links that a file may have.
  static constexpr std::size_t kMaxSnapshots = 20000;

  // Who wants room, and how much.
  struct Demand {
    std::optional<std::string> service;  // Null for code.
    bool needed = true;                  // By a snapshot, and not merely to be cached.
    std::uint64_t bytes = 0;
  };

  class Reservation final : public CodeReservation {
   public:
    explicit Reservation(Room& room) : room_(room) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() override;

    std::uint64_t bytes() const { return bytes_; }
    Result<> add(const SnapshotIndex::Turn& turn, const Demand& demand);
    void wrote(std::uint64_t bytes) override;

   private:
    Room& room_;
    std::uint64_t bytes_ = 0;
    std::uint64_t written_ = 0;
  };

  // All four must outlive it.
  Room(const StoreLayout& layout, CodeShelf& shelf, const Catalog& catalog, SnapshotIndex& index,
       const StoreConfig& config)
      : layout_(layout), shelf_(shelf), catalog_(catalog), index_(index), config_(config) {}

  // These five never wait for the disk.
  void configure(const StoreConfig& config);
  void set_waiting(std::set<std::string> ids);
  std::uint64_t max_size() const;
  std::uint64_t used() const;
  std::uint64_t disk_free() const { return disk_free_; }

  void look_at_disk() { left(); }
  // Also keeps the service within its share.
  Result<std::shared_ptr<Reservation>> reserve_snapshot(const std::string& service,
                                                        std::uint64_t bytes);
  Result<std::shared_ptr<Reservation>> reserve_code(std::uint64_t bytes, bool needed);
  Result<std::shared_ptr<Reservation>> reserve_spare(std::uint64_t bytes);
  void vacuum();

 private:
  using Turn = SnapshotIndex::Turn;

  // The snapshots as the eviction rules see them.
  struct Census {
    const Turn& turn;
    std::vector<Tenant> tenants;
    std::vector<SnapshotIndex::Entries::const_iterator> entries;
  };

  // Bytes that may still be written under each limit. Negative where it is exceeded.
  struct Left {
    std::int64_t in_store = 0;
    std::int64_t on_disk = 0;

    std::int64_t least() const { return std::min(in_store, on_disk); }
  };

  Census census(const Turn& turn,
                const std::string& service) const;  // That service gets the number 0.
  void evict(const Census& census, std::size_t index, const std::string& why);
  Result<> make_room(const Turn& turn, const Demand& demand);
  bool frees_enough(const Census& census, const std::vector<std::size_t>& victims,
                    CodeShelf::Rank reach, std::int64_t lacking) const;
  void keep_to_share(const Turn& turn, const std::string& service, std::uint64_t bytes);
  void expire();
  StoreConfig config() const;
  // For what a snapshot has `needed`, or else for code that is only cached.
  Left left(bool needed = true);
  Failure no_room(std::uint64_t bytes);

  const StoreLayout& layout_;
  CodeShelf& shelf_;
  const Catalog& catalog_;
  SnapshotIndex& index_;
  std::atomic<std::uint64_t> reserved_bytes_{0};
  std::atomic<std::uint64_t> written_bytes_{0};  // Of those.
  // The file system, as last seen.
  std::atomic<std::uint64_t> disk_size_{0};
  std::atomic<std::uint64_t> disk_free_{0};

  mutable std::mutex mutex_;  // Guards the rest. Never held while waiting for the disk.
  StoreConfig config_;
  DiskLimit disk_limit_;
  std::set<std::string> waiting_;
};

}  // namespace itrace
