// The store's limits: reserving room before anything is written, and evicting to make it.
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "daemon/store/disk_limit.h"
#include "daemon/store/disk_store.h"
#include "daemon/store/draft.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

using Rank = CodeShelf::Rank;

// A draft is given this much more than it asks for, so that it seldom has to ask again.
constexpr std::uint64_t kReserveStep = 64 * kKiB;

// The service of a user's own process is "uid 1000: PROGRAM" or "uid 1000 PLACE: PROGRAM".
std::uint32_t user_of(std::string_view service) {
  constexpr std::string_view kStart = "uid ";
  if (!service.starts_with(kStart)) return 0;
  service.remove_prefix(kStart.size());
  return parse_number<std::uint32_t>(service.substr(0, service.find_first_of(": "))).value_or(0);
}

}  // namespace

class DiskStore::Reservation final : public CodeReservation {
 public:
  explicit Reservation(DiskStore& store) : store_(store) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() override {
    store_.written_bytes_ -= written_;
    store_.reserved_bytes_ -= bytes_;
  }

  std::uint64_t bytes() const { return bytes_; }

  // Needs disk_mutex_.
  Result<> add(const Demand& demand) {
    ITRACE_CHECK(store_.make_room(demand));
    bytes_ += demand.bytes;
    store_.reserved_bytes_ += demand.bytes;
    return {};
  }

  void wrote(std::uint64_t bytes) override {
    store_.written_bytes_ += bytes - std::exchange(written_, bytes);
  }

 private:
  DiskStore& store_;
  std::uint64_t bytes_ = 0;
  std::uint64_t written_ = 0;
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

std::uint64_t DiskStore::used() const { return snapshot_bytes_ + shelf_.total_bytes(); }

DiskStore::Room DiskStore::room(bool needed) {
  struct statvfs disk {};
  if (::fstatvfs(layout_.root.get(), &disk) == 0) {
    // A file system of no stated size, such as ramfs, is given a nominal one.
    disk_size_ = disk.f_blocks == 0 ? kGiB : disk.f_blocks * disk.f_frsize;
    disk_free_ = disk.f_blocks == 0 ? kGiB : disk.f_bavail * disk.f_frsize;
  }
  const std::uint64_t kept = used();
  const std::int64_t claimed = signed_size(kept + reserved_bytes_);
  const DiskFigures figures{disk_size_, disk_free_, kept + written_bytes_};
  std::unique_lock lock{mutex_};
  const DiskLimit::Ceilings ceilings = disk_limit_.look(config_.keep_free, figures);
  lock.unlock();
  return Room{.in_store = signed_size(max_size()) - claimed,
              .on_disk = (needed ? ceilings.for_snapshots : ceilings.for_cache) - claimed};
}

Failure DiskStore::no_room(std::uint64_t bytes) {
  const Room left = room();
  if (left.on_disk < left.in_store) {
    return fail(ENOSPC,
                fmt::format("no space for {} in {}: the disk has {} free, and keep_free is {}",
                            format_size(bytes), layout_.path, format_size(disk_free_),
                            format_size(kept_free(config().keep_free, disk_size_))),
                "free some space, or lower keep_free under [store]");
  }
  return fail(ENOSPC,
              fmt::format("no space for {} in the store: {} of its max_size of {} is in use, and "
                          "too little of that may be evicted",
                          format_size(bytes), format_size(used()), format_size(max_size())),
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

// Whether evicting `victims`, with the code that they alone link, frees `lacking` bytes.
bool DiskStore::frees_enough(const Census& census, const std::vector<std::size_t>& victims,
                             Rank reach, std::int64_t lacking) const {
  std::uint64_t shared = 0;
  lacking -= signed_size(shelf_.usage().up_to(reach).bytes);
  for (const std::size_t index : victims) {
    lacking -= signed_size(census.tenants[index].bytes);
    shared += census.entries[index]->second.card.footprint.shared_bytes;
  }
  if (lacking <= 0 || signed_size(shared) < lacking) return lacking <= 0;
  Catalog::Survey all;
  for (const std::size_t index : victims) {
    const auto folder = open_at(layout_.snapshots.get(), census.entries[index]->first.second,
                                O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    if (const auto survey = folder ? catalog_.survey(folder->get()) : fail(folder.error()))
      all.add_links(*survey);
  }
  return signed_size(shelf_.freed_without_links(all.last_links(), reach)) >= lacking;
}

// What gives way, in this order: cached code that no running program has, surplus snapshots, the
// other cached code, and other snapshots.
Result<> DiskStore::make_room(const Demand& demand) {
  const std::uint64_t before = used();
  const Room left = room(demand.needed);
  const std::int64_t lacking_at_first = signed_size(demand.bytes) - left.least();
  // Some file systems, btrfs among them, report freed space only later, so it is counted here.
  const auto lacking = [&] {
    return lacking_at_first - (signed_size(before) - signed_size(used()));
  };
  const auto fits = [&](Rank reach) {
    if (lacking() > 0) shelf_.collect({static_cast<std::uint64_t>(lacking()), 0}, reach);
    return lacking() <= 0 && (!demand.service || entries_.size() < kMaxSnapshots);
  };
  if (fits(Rank::kIdle)) return {};
  // Others have filled the disk, and one file for the cache is no reason to make up for that.
  if (!demand.needed && left.on_disk < 0) return no_room(demand.bytes);

  const Census all = census(demand.service.value_or(""));
  const std::vector<std::size_t> surplus = surplus_order(all.tenants);
  const std::set<std::size_t> spare{surplus.begin(), surplus.end()};
  const auto order = demand.service ? eviction_order(all.tenants, 0) : surplus;
  const Rank reach = demand.needed ? Rank::kRunning : Rank::kExited;
  // Evict nothing for a write that cannot fit anyway.
  if (!frees_enough(all, order, reach, lacking())) return no_room(demand.bytes);
  for (const std::size_t index : order) {
    if (fits(spare.contains(index) ? Rank::kExited : reach)) return {};
    evict(all, index, "evicted to make room");
  }
  return fits(reach) ? Result<>{} : no_room(demand.bytes);
}

void DiskStore::keep_to_share(const std::string& service, std::uint64_t bytes) {
  const Census all = census(service);
  const std::int64_t left =
      room().least() + signed_size(shelf_.usage().up_to(Rank::kExited).bytes + bytes);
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
  ITRACE_CHECK(mend());
  if (room().least() < signed_size(bytes)) {
    ITRACE_CHECK(rescan());  // Somebody may have deleted files to make room.
    expire();
  }
  const std::string key = service_key(service);
  const auto reservation = std::make_shared<Reservation>(*this);
  {
    const std::scoped_lock disk{disk_mutex_};
    ITRACE_CHECK(reservation->add({key, true, std::min(bytes, UINT64_MAX / 2) + kReserveStep}));
    keep_to_share(key, reservation->bytes());
  }
  DraftHost host;
  host.helper = &helper_;
  host.allow = [this, key, reservation](std::uint64_t written, std::uint64_t more) -> Result<> {
    reservation->wrote(written);
    if (written + more <= reservation->bytes()) return {};
    const std::scoped_lock disk{disk_mutex_};
    return reservation->add({key, true, written + more - reservation->bytes()});
  };
  host.commit = [this, id](const std::string& name, v1::Snapshot& manifest,
                           const Catalog::Survey& survey) {
    return commit(id, name, manifest, survey);
  };
  return open_draft(layout_, catalog_, id, std::move(host));
}

Result<std::shared_ptr<CodeReservation>> DiskStore::reserve_code(std::uint64_t bytes, bool needed) {
  ITRACE_CHECK(mend());
  auto reservation = std::make_shared<Reservation>(*this);
  const std::scoped_lock disk{disk_mutex_};
  ITRACE_CHECK(reservation->add({std::nullopt, needed, bytes}));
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
  if (auto read = mend().and_then([this] { return rescan(); }); !read)
    log::warn("reading the store: {}", read.error().describe());
  expire();
  // When others fill the disk we give back unused code, and no snapshot: those may tell why.
  shelf_.collect({static_cast<std::uint64_t>(std::max<std::int64_t>(-room(false).least(), 0)), 0},
                 Rank::kExited);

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
