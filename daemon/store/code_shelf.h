// The saved copies of code, one file for each digest, and which of them are still needed.
#pragma once

#include <sys/stat.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

struct StoreLayout;

// A copy is held while a process may need it, needed while a snapshot is being made with it, and
// linked while a snapshot has it. One that is neither needed nor linked is only cached.
// Every method is safe on any thread, and only those that say so wait for the disk.
class CodeShelf {
 public:
  static constexpr std::size_t kMaxCopies = 32768;
  static constexpr std::size_t kMaxCopiesPerUser = kMaxCopies / 8;  // For each owner but root.
  static constexpr std::chrono::minutes kIdleLifetime{10};

  // Holds a copy, or needs it. It may outlive the shelf.
  using Hold = std::shared_ptr<void>;

  // Copies that are only cached give way in this order: not held, held for processes that have
  // exited, and the rest.
  enum class Rank { kIdle, kExited, kRunning };

  struct Amount {
    std::uint64_t bytes = 0;
    std::size_t files = 0;
  };

  struct Usage {
    std::size_t files = 0;
    std::uint64_t held = 0;
    std::uint64_t needed = 0;
    // What is only cached, by rank. Zero until collecting starts.
    Amount idle, exited, running;

    Amount up_to(Rank reach) const;
  };

  // `layout` must outlive the shelf.
  explicit CodeShelf(const StoreLayout& layout) : layout_(layout) {}

  // Disk. Reads the folder, and forgets the copies that have gone from it.
  Result<> refresh();

  // Null if there is no such copy. It counts against the `owner` of its first holder.
  Hold hold(const std::string& digest, std::uint32_t owner);
  // Disk. The same, and it keeps the copy from being deleted.
  Hold need(const std::string& digest, std::uint32_t owner);
  // The other copies that are held are for processes that have exited, until they are held anew.
  void set_running(const std::set<std::string>& digests);
  // How many copies somebody else has deleted.
  std::uint64_t vanished() const { return vanished_; }
  std::optional<std::uint64_t> size_of(const std::string& digest) const;
  bool has_copy_of_size(std::uint64_t size) const;
  bool has_inode(std::uint64_t inode) const;
  std::uint64_t total_bytes() const;
  Usage usage(std::optional<std::uint32_t> owner = std::nullopt) const;
  // What could be collected up to `reach` if no snapshot linked these inodes.
  std::uint64_t freed_without_links(const std::vector<std::uint64_t>& inodes, Rank reach) const;

  // The folder in which new copies are written.
  std::string incoming_dir() const;
  // Disk. Makes a file of that folder durable and shelves it. The file is gone in any case.
  Result<Hold> add(const std::string& incoming_name, const std::string& digest,
                   std::uint32_t owner);

  // A new snapshot links these inodes.
  void note_linked(const std::vector<std::uint64_t>& inodes);
  // Disk. The last snapshot that linked these inodes has gone, so those not held are deleted.
  void note_unlinked(const std::vector<std::uint64_t>& inodes);

  // Nothing is deleted before this call.
  void start_collecting();
  // Disk. Deletes cached copies up to `reach`, by rank and then the least recently wanted first,
  // until `amount` is freed; and then all that have been idle for kIdleLifetime.
  void collect(Amount amount, Rank reach = Rank::kIdle,
               std::optional<std::uint32_t> owner = std::nullopt);

 private:
  using Clock = std::chrono::steady_clock;
  struct Copy {
    std::uint64_t size = 0;
    std::uint64_t bytes = 0;  // On disk.
    std::uint64_t inode = 0;
    std::uint32_t owner = 0;
    bool linked = false;
    bool exited = false;
    std::weak_ptr<void> hold;
    std::weak_ptr<void> need;
    Clock::time_point wanted = Clock::now();
    Clock::time_point used = Clock::now();  // When it was last seen to be held.

    Rank rank() const;
    bool is_cached(Rank reach) const { return !linked && need.expired() && rank() <= reach; }
  };

  // These need mutex_.
  void insert(const std::string& digest, const struct stat& status);
  void erase(const std::string& digest);
  Hold hold_locked(Copy& copy, std::uint32_t owner);
  // Returns the bytes freed, or null if the copy is not merely cached.
  std::optional<std::uint64_t> remove_if_cached(const std::string& digest, Rank reach);
  // Disk. Brings one entry in line with the folder.
  void look_at(const std::string& digest);

  const StoreLayout& layout_;
  std::mutex disk_mutex_;     // Orders changes to the folder. Taken first.
  mutable std::mutex mutex_;  // Never held while waiting for the disk.
  std::map<std::string, Copy> copies_;
  std::map<std::uint64_t, const std::string*> by_inode_;  // To keys of copies_.
  std::uint64_t total_ = 0;
  // The holds on copies that have gone, which apply again if those are saved again.
  std::map<std::string, std::weak_ptr<void>> waiting_holds_;
  std::atomic<std::uint64_t> vanished_{0};
  bool collecting_ = false;
};

}  // namespace itrace
