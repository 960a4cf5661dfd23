#include "daemon/store/code_shelf.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "daemon/store/layout.h"
#include "lib/base/text.h"
#include "lib/snapshot/folder.h"

namespace itrace {

void CodeShelf::insert(const std::string& digest, const struct stat& status) {
  auto& [key, copy] = *copies_.try_emplace(digest).first;
  by_inode_.erase(copy.inode);
  total_ += disk_bytes(status) - copy.bytes;
  copy.size = static_cast<std::uint64_t>(status.st_size);
  copy.bytes = disk_bytes(status);
  copy.inode = status.st_ino;
  copy.linked = status.st_nlink > 1;
  by_inode_[copy.inode] = &key;
}

void CodeShelf::erase(const std::string& digest) {
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return;
  total_ -= found->second.bytes;
  by_inode_.erase(found->second.inode);
  copies_.erase(found);
}

Result<> CodeShelf::refresh() {
  ITRACE_TRY(names, list_folder(layout_.code.get()));
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& [digest, copy] : copies_) names.push_back(digest);
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  for (const std::string& name : names) {
    if (!from_hex(name)) continue;
    const std::scoped_lock disk{disk_mutex_};
    struct stat status {};
    const bool found =
        ::fstatat(layout_.code.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
    const std::scoped_lock lock{mutex_};
    if (found && S_ISREG(status.st_mode)) {
      insert(name, status);
    } else {
      erase(name);
    }
  }
  return {};
}

CodeShelf::Hold CodeShelf::hold_locked(Copy& copy, std::uint32_t owner) {
  copy.used = Clock::now();
  Hold hold = copy.hold.lock();
  if (!hold) {
    hold = std::make_shared<char>();
    copy.hold = hold;
    copy.owner = owner;
  }
  return hold;
}

CodeShelf::Hold CodeShelf::hold(const std::string& digest, std::uint32_t owner) {
  const std::scoped_lock lock{mutex_};
  const auto found = copies_.find(digest);
  return found == copies_.end() ? nullptr : hold_locked(found->second, owner);
}

std::optional<std::uint64_t> CodeShelf::size_of(const std::string& digest) const {
  const std::scoped_lock lock{mutex_};
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return std::nullopt;
  return found->second.size;
}

bool CodeShelf::has_copy_of_size(std::uint64_t size) const {
  const std::scoped_lock lock{mutex_};
  return std::any_of(copies_.begin(), copies_.end(),
                     [&](const auto& each) { return each.second.size == size; });
}

bool CodeShelf::has_inode(std::uint64_t inode) const {
  const std::scoped_lock lock{mutex_};
  return by_inode_.contains(inode);
}

std::uint64_t CodeShelf::total_bytes() const {
  const std::scoped_lock lock{mutex_};
  return total_;
}

CodeShelf::Usage CodeShelf::usage(std::uint32_t owner) const {
  const std::scoped_lock lock{mutex_};
  Usage usage{.total = total_};
  for (const auto& [digest, copy] : copies_) {
    if (copy.owner == owner && (copy.linked || !copy.hold.expired())) ++usage.files_of_owner;
    if (!copy.hold.expired()) {
      usage.held += copy.bytes;
      usage.held_by_owner += copy.owner == owner ? copy.bytes : 0;
    } else if (collecting_) {
      (copy.linked ? usage.only_linked : usage.idle) += copy.bytes;
    }
  }
  return usage;
}

std::string CodeShelf::incoming_dir() const { return layout_.path + "/incomplete"; }

Result<CodeShelf::Hold> CodeShelf::add(const std::string& incoming_name, const std::string& digest,
                                       std::uint32_t owner) {
  const int incoming = layout_.incomplete.get();
  const auto shelve = [&]() -> Result<Hold> {
    ITRACE_TRY(file, open_regular(incoming, incoming_name));
    ITRACE_CHECK(layout_.share(incoming, incoming_name, false));
    // Before it has its name, so that no power cut leaves a digest with the wrong content.
    ITRACE_CHECK(make_durable(file.get(), "the copy"));
    ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    struct stat status {};
    if (::fstat(file.get(), &status) != 0) return fail_errno(errno, "examining the copy");

    const std::scoped_lock disk{disk_mutex_};
    if (size_of(digest) == static_cast<std::uint64_t>(status.st_size)) return hold(digest, owner);
    if (const std::scoped_lock lock{mutex_}; copies_.size() >= kMaxCopies) {
      return fail(EDQUOT, fmt::format("the store already holds {} files of code", kMaxCopies));
    }
    if (::renameat(incoming, incoming_name.c_str(), layout_.code.get(), digest.c_str()) != 0) {
      return fail_errno(errno, "moving the copy into place");
    }
    const std::scoped_lock lock{mutex_};
    insert(digest, status);
    return hold_locked(copies_[digest], owner);
  };
  collect(0);
  auto result = shelve();
  ::unlinkat(incoming, incoming_name.c_str(), 0);
  return result;
}

void CodeShelf::note_linked(const std::vector<std::uint64_t>& inodes) {
  const std::scoped_lock lock{mutex_};
  for (const std::uint64_t inode : inodes) {
    const auto found = by_inode_.find(inode);
    if (found != by_inode_.end()) copies_[*found->second].linked = true;
  }
}

void CodeShelf::note_unlinked(const std::vector<std::uint64_t>& inodes) {
  for (const std::uint64_t inode : inodes) {
    std::unique_lock lock{mutex_};
    const auto found = by_inode_.find(inode);
    if (found == by_inode_.end()) continue;
    const std::string digest = *found->second;
    copies_[digest].linked = false;
    lock.unlock();
    remove_if_idle(digest);
  }
}

void CodeShelf::start_collecting() {
  const std::scoped_lock lock{mutex_};
  collecting_ = true;
}

std::uint64_t CodeShelf::remove_if_idle(const std::string& digest) {
  const std::scoped_lock disk{disk_mutex_};
  struct stat status {};
  const bool linked =
      ::fstatat(layout_.code.get(), digest.c_str(), &status, 0) == 0 && status.st_nlink > 1;
  std::unique_lock lock{mutex_};
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return 0;
  found->second.linked = linked;
  if (!collecting_ || linked || !found->second.hold.expired()) return 0;
  const std::uint64_t bytes = found->second.bytes;
  erase(digest);
  lock.unlock();
  ::unlinkat(layout_.code.get(), digest.c_str(), 0);  // The next refresh finds one that stays.
  return bytes;
}

void CodeShelf::collect(std::uint64_t bytes) {
  const auto now = Clock::now();
  std::vector<std::pair<Clock::time_point, std::string>> idle;
  std::size_t excess = 0;
  {
    const std::scoped_lock lock{mutex_};
    if (!collecting_) return;
    if (copies_.size() >= kMaxCopies) excess = kMaxCopies / 8;
    for (auto& [digest, copy] : copies_) {
      if (!copy.hold.expired()) {
        copy.used = now;
      } else if (!copy.linked && (bytes > 0 || excess > 0 || now - copy.used >= kIdleLifetime)) {
        idle.emplace_back(copy.used, digest);
      }
    }
  }
  std::sort(idle.begin(), idle.end());
  std::uint64_t freed = 0;
  std::size_t count = 0;
  for (const auto& [used, digest] : idle) {
    if (freed >= bytes && count++ >= excess && now - used < kIdleLifetime) break;
    freed += remove_if_idle(digest);
  }
}

}  // namespace itrace
