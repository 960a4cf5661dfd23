// The saved copies of code, one file for each digest, and which of them are still needed.
#pragma once

#include <sys/stat.h>

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

struct StoreLayout;

// A copy is held while a process may need it, linked while a snapshot has it, and otherwise idle.
// Every method is safe on any thread, and only those that say so wait for the disk.
class CodeShelf {
 public:
  static constexpr std::size_t kMaxCopies = 32768;
  static constexpr std::size_t kMaxCopiesPerUser = kMaxCopies / 8;  // For each owner but root.
  static constexpr std::chrono::minutes kIdleLifetime{10};

  // Keeps a copy from being collected. It may outlive the shelf.
  using Hold = std::shared_ptr<void>;

  struct Usage {
    std::uint64_t total = 0;
    std::uint64_t held = 0;
    std::uint64_t held_by_owner = 0;
    std::size_t files_of_owner = 0;  // Held or linked.
    std::uint64_t only_linked = 0;
    std::uint64_t idle = 0;  // Zero until collecting starts.
  };

  // `layout` must outlive the shelf.
  explicit CodeShelf(const StoreLayout& layout) : layout_(layout) {}

  // Disk. Reads the folder, and forgets the copies that have gone from it.
  Result<> refresh();

  // Null if there is no such copy. It counts against the `owner` of its first holder.
  Hold hold(const std::string& digest, std::uint32_t owner);
  std::optional<std::uint64_t> size_of(const std::string& digest) const;
  bool has_copy_of_size(std::uint64_t size) const;
  bool has_inode(std::uint64_t inode) const;
  std::uint64_t total_bytes() const;
  Usage usage(std::uint32_t owner = 0) const;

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
  // Disk. Deletes idle copies, least recently used first, until `bytes` are freed; and then all
  // that have been idle for kIdleLifetime.
  void collect(std::uint64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;
  struct Copy {
    std::uint64_t size = 0;
    std::uint64_t bytes = 0;  // On disk.
    std::uint64_t inode = 0;
    std::uint32_t owner = 0;
    bool linked = false;
    std::weak_ptr<void> hold;
    Clock::time_point used = Clock::now();
  };

  // These need mutex_.
  void insert(const std::string& digest, const struct stat& status);
  void erase(const std::string& digest);
  Hold hold_locked(Copy& copy, std::uint32_t owner);
  // Returns the bytes freed, which are none unless the copy is idle.
  std::uint64_t remove_if_idle(const std::string& digest);

  const StoreLayout& layout_;
  std::mutex disk_mutex_;     // Orders changes to the folder. Taken first.
  mutable std::mutex mutex_;  // Never held while waiting for the disk.
  std::map<std::string, Copy> copies_;
  std::map<std::uint64_t, const std::string*> by_inode_;  // To keys of copies_.
  std::uint64_t total_ = 0;
  bool collecting_ = false;
};

}  // namespace itrace
