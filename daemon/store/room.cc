// The store's limits: reserving room before anything is written, and evicting to make it.
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <unordered_map>

#include "daemon/store/disk_store.h"
#include "daemon/store/draft.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

// A draft's reservation grows by this much more than it asks for, so that it seldom has to.
constexpr std::uint64_t kReserveStep = 64 * kKiB;

std::int64_t signed_size(std::uint64_t bytes) {
  return static_cast<std::int64_t>(std::min<std::uint64_t>(bytes, INT64_MAX / 4));
}

// The service of a user's own process is "uid 1000: PROGRAM" or "uid 1000 PLACE: PROGRAM".
std::uint32_t user_of(std::string_view service) {
  constexpr std::string_view kStart = "uid ";
  if (!service.starts_with(kStart)) return 0;
  service.remove_prefix(kStart.size());
  return parse_number<std::uint32_t>(service.substr(0, service.find_first_of(": "))).value_or(0);
}

}  // namespace

class DiskStore::Reservation {
 public:
  explicit Reservation(DiskStore& store) : store_(store) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { store_.reserved_bytes_ -= bytes_; }

  std::uint64_t bytes() const { return bytes_; }

  // Needs disk_mutex_.
  Result<> add(const std::optional<std::string>& service, std::uint64_t bytes) {
    ITRACE_CHECK(store_.make_room(service, bytes));
    bytes_ += bytes;
    store_.reserved_bytes_ += bytes;
    return {};
  }

 private:
  DiskStore& store_;
  std::uint64_t bytes_ = 0;
};

void DiskStore::configure(const StoreConfig& config) {
  const std::scoped_lock lock{mutex_};
  config_ = config;
}

StoreConfig DiskStore::config() const {
  const std::scoped_lock lock{mutex_};
  return config_;
}

std::uint64_t DiskStore::max_size() const { return config().max_size.of(disk_size_); }

DiskStore::Room DiskStore::room() {
  struct statvfs disk {};
  if (::fstatvfs(layout_.root.get(), &disk) == 0) {
    // A file system of no stated size, such as ramfs, is given a nominal one.
    disk_size_ = disk.f_blocks == 0 ? kGiB : disk.f_blocks * disk.f_frsize;
    disk_free_ = disk.f_blocks == 0 ? kGiB : disk.f_bavail * disk.f_frsize;
  }
  const std::uint64_t reserved = reserved_bytes_;
  return Room{.in_store = signed_size(max_size()) -
                          signed_size(snapshot_bytes_ + shelf_.total_bytes() + reserved),
              .on_disk = signed_size(disk_free_) - signed_size(reserved) -
                         signed_size(config().keep_free.of(disk_size_))};
}

Failure DiskStore::no_room(std::uint64_t bytes) {
  const Room left = room();
  if (left.on_disk < left.in_store) {
    return fail(ENOSPC,
                fmt::format("no space for {} in {}: the disk has {} free, and keep_free is {}",
                            format_size(bytes), layout_.path, format_size(disk_free_),
                            format_size(config().keep_free.of(disk_size_))),
                "free some space, or lower keep_free under [store]");
  }
  return fail(ENOSPC,
              fmt::format("no space for {} in the store: {} of its max_size of {} is in use, and "
                          "too little of that may be evicted",
                          format_size(bytes), format_size(snapshot_bytes_ + shelf_.total_bytes()),
                          format_size(max_size())),
              "delete or unpin snapshots, or raise max_size under [store]");
}

DiskStore::Census DiskStore::census(const std::string& service) const {
  // With disk_mutex_ held no entry changes, so the loop need not wait for us.
  Census census;
  std::unordered_map<std::string_view, std::size_t> numbers{{service, 0}};
  for (auto at = entries_.begin(); at != entries_.end(); ++at) {
    const Entry& entry = at->second;
    census.tenants.push_back(
        {.service = numbers.try_emplace(entry.card.service, numbers.size()).first->second,
         .bytes = entry.card.footprint.own_bytes,
         .removable = !entry.pinned && entry.files.use_count() == 1,
         .user = user_of(entry.card.service)});
    census.entries.push_back(at);
  }
  merge_old_services(census.tenants);
  return census;
}

void DiskStore::evict(const Census& census, std::size_t index, const std::string& why) {
  const std::string id = census.entries[index]->first.second;  // The entry is about to go.
  if (auto gone = discard(id, why); !gone) log::warn("{}", gone.error().describe());
}

bool DiskStore::has_room(std::uint64_t bytes, bool for_snapshot) {
  if (for_snapshot && entries_.size() >= kMaxSnapshots) return false;
  const std::int64_t lacking = signed_size(bytes) - room().least();
  if (lacking <= 0) return true;
  shelf_.collect(static_cast<std::uint64_t>(lacking));
  return room().least() >= signed_size(bytes);
}

Result<> DiskStore::make_room(const std::optional<std::string>& service, std::uint64_t bytes) {
  if (has_room(bytes, service.has_value())) return {};
  const Census all = census(service.value_or(""));
  const auto order = service ? eviction_order(all.tenants, 0) : surplus_order(all.tenants);

  // Evict nothing for a write that cannot fit anyway.
  std::uint64_t own = 0;
  std::uint64_t shared = 0;
  for (const std::size_t index : order) {
    own += all.tenants[index].bytes;
    shared += all.entries[index]->second.card.footprint.shared_bytes;
  }
  const std::int64_t start = room().least();
  const std::uint64_t most = own + std::min(shared, shelf_.usage().only_linked);
  if (start + signed_size(most) < signed_size(bytes)) return no_room(bytes);

  std::uint64_t freed = 0;
  for (const std::size_t index : order) {
    freed += all.tenants[index].bytes;
    evict(all, index, "evicted to make room");
    if (has_room(bytes, service.has_value())) return {};
    // Some file systems, btrfs among them, report freed space only later.
    if (start + signed_size(freed) >= signed_size(bytes) && room().in_store >= signed_size(bytes) &&
        entries_.size() < kMaxSnapshots) {
      return {};
    }
  }
  return no_room(bytes);
}

void DiskStore::keep_to_share(const std::string& service, std::uint64_t bytes) {
  const Census all = census(service);
  const std::int64_t left = room().least() + signed_size(shelf_.usage().idle + bytes);
  auto victims = over_share(all.tenants, 0, bytes,
                            static_cast<std::uint64_t>(std::max<std::int64_t>(left, 0)));
  // The same rule divides the number of snapshots, which small ones exhaust before the bytes.
  std::vector<Tenant> counted = all.tenants;
  for (Tenant& tenant : counted) tenant.bytes = 1;
  auto by_count =
      over_share(counted, 0, 1, kMaxSnapshots - std::min(kMaxSnapshots, counted.size()));
  if (by_count.size() > victims.size()) victims = std::move(by_count);
  for (const std::size_t index : victims) {
    evict(all, index, "evicted to keep its service within its share of the store");
  }
}

Result<std::unique_ptr<PendingSnapshot>> DiskStore::begin(const std::string& id,
                                                          const std::string& service,
                                                          std::uint64_t bytes) {
  if (!is_snapshot_id(id)) return fail(EINVAL, "the snapshot's id is not a plain name");
  if (contains(id)) return fail(EEXIST, fmt::format("snapshot {} exists already", id));
  if (room().least() < signed_size(bytes)) expire();
  const std::string key = service_key(service);
  const auto reservation = std::make_shared<Reservation>(*this);
  {
    const std::scoped_lock disk{disk_mutex_};
    ITRACE_CHECK(reservation->add(key, std::min(bytes, UINT64_MAX / 2) + kReserveStep));
    keep_to_share(key, reservation->bytes());
  }
  DraftHost host;
  host.helper = &helper_;
  host.allow = [this, key, reservation](std::uint64_t total) -> Result<> {
    if (total <= reservation->bytes()) return {};
    const std::scoped_lock disk{disk_mutex_};
    return reservation->add(key, total - reservation->bytes() + kReserveStep);
  };
  host.commit = [this, id](const std::string& name, v1::Snapshot& manifest,
                           const Catalog::Survey& survey) {
    return commit(id, name, manifest, survey);
  };
  return open_draft(layout_, catalog_, id, bytes, std::move(host));
}

Result<std::shared_ptr<void>> DiskStore::reserve_code(std::uint64_t bytes) {
  auto reservation = std::make_shared<Reservation>(*this);
  const std::scoped_lock disk{disk_mutex_};
  ITRACE_CHECK(reservation->add(std::nullopt, bytes));
  return reservation;
}

void DiskStore::expire() {
  const Duration max_age = config().max_age;
  if (max_age.count() == 0) return;
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  // One at a time, so that a new snapshot never waits for more than one deletion.
  Position after{INT64_MIN, ""};
  while (true) {
    const std::scoped_lock disk{disk_mutex_};
    const auto next = entries_.upper_bound(after);
    if (next == entries_.end() || next->first.first >= (now - max_age).count()) return;
    after = next->first;
    if (next->second.pinned) continue;
    const auto gone = discard(after.second, "older than max_age");
    if (!gone) log::warn("{}", gone.error().describe());
  }
}

void DiskStore::vacuum() {
  if (auto read = rescan(); !read) log::warn("reading the store: {}", read.error().describe());
  expire();
  // When others fill the disk we give back idle code, and no snapshot: those may tell why.
  shelf_.collect(static_cast<std::uint64_t>(std::max<std::int64_t>(-room().least(), 0)));

  const std::scoped_lock disk{disk_mutex_};
  const auto within_limits = [&] {
    return room().in_store >= 0 && entries_.size() <= kMaxSnapshots;
  };
  if (within_limits()) return;
  const Census all = census("");
  // Where the code of running programs alone exceeds the limit, losing every snapshot cures
  // nothing.
  const bool curable = shelf_.usage().held < max_size();
  for (const std::size_t index : curable ? full_order(all.tenants) : surplus_order(all.tenants)) {
    evict(all, index, "evicted because the store is over max_size");
    if (within_limits()) return;
  }
}

}  // namespace itrace
