#include "daemon/store/code_shelf.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "daemon/store/layout.h"
#include "lib/base/folder.h"
#include "lib/base/text.h"

namespace itrace {

CodeShelf::Amount CodeShelf::Usage::up_to(Rank reach) const {
  Amount sum = idle;
  if (reach >= Rank::kExited) sum = {sum.bytes + exited.bytes, sum.files + exited.files};
  if (reach >= Rank::kRunning) sum = {sum.bytes + running.bytes, sum.files + running.files};
  return sum;
}

CodeShelf::Rank CodeShelf::Copy::rank() const {
  if (hold.expired()) return Rank::kIdle;
  return exited ? Rank::kExited : Rank::kRunning;
}

void CodeShelf::insert(const std::string& digest, const struct stat& status) {
  auto& [key, copy] = *copies_.try_emplace(digest).first;
  by_inode_.erase(copy.inode);
  total_ += disk_bytes(status) - copy.bytes;
  copy.size = static_cast<std::uint64_t>(status.st_size);
  copy.bytes = disk_bytes(status);
  copy.inode = status.st_ino;
  copy.linked = status.st_nlink > 1;
  by_inode_[copy.inode] = &key;
  if (auto waiting = waiting_holds_.extract(digest)) copy.hold = waiting.mapped();
}

void CodeShelf::erase(const std::string& digest) {
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return;
  if (waiting_holds_.size() >= kMaxCopies) waiting_holds_.erase(waiting_holds_.begin());
  if (!found->second.hold.expired()) waiting_holds_[digest] = found->second.hold;
  total_ -= found->second.bytes;
  by_inode_.erase(found->second.inode);
  copies_.erase(found);
}

void CodeShelf::look_at(const std::string& digest) {
  const std::scoped_lock disk{disk_mutex_};
  struct stat status {};
  const bool found =
      ::fstatat(layout_.code.get(), digest.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  const std::scoped_lock lock{mutex_};
  if (found && S_ISREG(status.st_mode)) return insert(digest, status);
  vanished_ += copies_.count(digest);
  erase(digest);
}

Result<> CodeShelf::refresh() {
  ITRACE_TRY(names, list_folder(layout_.code.get()));
  {
    const std::scoped_lock lock{mutex_};
    for (const auto& [digest, copy] : copies_) names.push_back(digest);
    std::erase_if(waiting_holds_, [](const auto& each) { return each.second.expired(); });
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  for (const std::string& name : names) {
    if (from_hex(name)) look_at(name);
  }
  return {};
}

CodeShelf::Hold CodeShelf::hold_locked(Copy& copy, std::uint32_t owner) {
  copy.used = copy.wanted = Clock::now();
  copy.exited = false;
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

CodeShelf::Hold CodeShelf::need(const std::string& digest, std::uint32_t owner) {
  look_at(digest);
  const std::scoped_lock lock{mutex_};
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return nullptr;
  Hold need = found->second.need.lock();
  if (!need) found->second.need = need = std::make_shared<Hold>(hold_locked(found->second, owner));
  return need;
}

void CodeShelf::set_running(const std::set<std::string>& digests) {
  const std::scoped_lock lock{mutex_};
  // One that has only just been saved may not have reached the caller's table yet.
  const auto settled = Clock::now() - std::chrono::milliseconds{50};
  for (auto& [digest, copy] : copies_)
    copy.exited = copy.wanted < settled && !digests.contains(digest);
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

CodeShelf::Usage CodeShelf::usage(std::optional<std::uint32_t> owner) const {
  const std::scoped_lock lock{mutex_};
  Usage usage;
  const std::array ranks{&usage.idle, &usage.exited, &usage.running};
  for (const auto& [digest, copy] : copies_) {
    if (owner && copy.owner != *owner) continue;
    ++usage.files;
    if (!copy.hold.expired()) usage.held += copy.bytes;
    if (!copy.need.expired()) usage.needed += copy.bytes;
    if (!collecting_ || !copy.is_cached(Rank::kRunning)) continue;
    Amount& amount = *ranks.at(static_cast<std::size_t>(copy.rank()));
    amount = {amount.bytes + copy.bytes, amount.files + 1};
  }
  return usage;
}

std::uint64_t CodeShelf::freed_without_links(const std::vector<std::uint64_t>& inodes,
                                             Rank reach) const {
  const std::scoped_lock lock{mutex_};
  std::uint64_t bytes = 0;
  for (const std::uint64_t inode : inodes) {
    const auto found = by_inode_.find(inode);
    if (!collecting_ || found == by_inode_.end()) continue;
    const Copy& copy = copies_.at(*found->second);
    if (copy.need.expired() && copy.rank() <= reach) bytes += copy.bytes;
  }
  return bytes;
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

    look_at(digest);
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
    remove_if_cached(digest, Rank::kIdle);
  }
}

void CodeShelf::start_collecting() {
  const std::scoped_lock lock{mutex_};
  collecting_ = true;
}

std::optional<std::uint64_t> CodeShelf::remove_if_cached(const std::string& digest, Rank reach) {
  const std::scoped_lock disk{disk_mutex_};
  struct stat status {};
  const bool linked =
      ::fstatat(layout_.code.get(), digest.c_str(), &status, 0) == 0 && status.st_nlink > 1;
  std::unique_lock lock{mutex_};
  const auto found = copies_.find(digest);
  if (found == copies_.end()) return std::nullopt;
  found->second.linked = linked;
  if (!collecting_ || !found->second.is_cached(reach)) return std::nullopt;
  const std::uint64_t bytes = found->second.bytes;
  erase(digest);
  lock.unlock();
  ::unlinkat(layout_.code.get(), digest.c_str(), 0);  // The next refresh finds one that stays.
  return bytes;
}

void CodeShelf::collect(Amount amount, Rank reach, std::optional<std::uint32_t> owner) {
  const auto now = Clock::now();
  const bool pressed = amount.bytes != 0 || amount.files != 0;
  // Those that are overdue come first, since they go in any case.
  std::vector<std::tuple<bool, Rank, Clock::time_point, std::string>> cached;
  {
    const std::scoped_lock lock{mutex_};
    if (!collecting_) return;
    for (auto& [digest, copy] : copies_) {
      if (!copy.hold.expired()) copy.used = now;
      const bool fresh = now - copy.used < kIdleLifetime;
      if (copy.is_cached(reach) && (pressed || !fresh) && (!owner || copy.owner == *owner)) {
        cached.emplace_back(fresh, copy.rank(), copy.wanted, digest);
      }
    }
  }
  std::sort(cached.begin(), cached.end());
  Amount freed;
  for (const auto& [fresh, rank, wanted, digest] : cached) {
    if (fresh && freed.bytes >= amount.bytes && freed.files >= amount.files) break;
    if (const auto bytes = remove_if_cached(digest, rank))
      freed = {freed.bytes + *bytes, freed.files + 1};
  }
}

}  // namespace itrace
