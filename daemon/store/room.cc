#include "daemon/store/room.h"

#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"

namespace itrace {
namespace {

using Rank = CodeShelf::Rank;

// A draft is given this much more than it asks for, so that it seldom has to ask again.
constexpr std::uint64_t kReserveStep = 64 * kKiB;

}  // namespace

Room::Reservation::~Reservation() {
  room_.written_bytes_ -= written_;
  room_.reserved_bytes_ -= bytes_;
}

Result<> Room::Reservation::add(const Turn& turn, const Demand& demand) {
  ITRACE_CHECK(room_.make_room(turn, demand));
  bytes_ += demand.bytes;
  room_.reserved_bytes_ += demand.bytes;
  return {};
}

void Room::Reservation::wrote(std::uint64_t bytes) {
  room_.written_bytes_ += bytes - std::exchange(written_, bytes);
}

void Room::configure(const StoreConfig& config) {
  const std::scoped_lock lock{mutex_};
  config_ = config;
}

void Room::set_waiting(std::set<std::string> ids) {
  const std::scoped_lock lock{mutex_};
  waiting_ = std::move(ids);
}

StoreConfig Room::config() const {
  const std::scoped_lock lock{mutex_};
  return config_;
}

std::uint64_t Room::max_size() const { return config().max_size.of(disk_size_); }

std::uint64_t Room::used() const { return index_.bytes() + shelf_.total_bytes(); }

Room::Left Room::left(bool needed) {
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
  return Left{.in_store = signed_size(max_size()) - claimed,
              .on_disk = (needed ? ceilings.for_snapshots : ceilings.for_cache) - claimed};
}

Failure Room::no_room(std::uint64_t bytes) {
  const Left now = left();
  if (now.on_disk < now.in_store) {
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

Room::Census Room::census(const Turn& turn, const std::string& service) const {
  // No entry changes during a turn, so the loop need not wait for us.
  const SnapshotIndex::Entries& entries = index_.entries(turn);
  Census census{turn, {}, {}};
  std::unordered_map<std::string_view, std::size_t> numbers{{service, 0}};
  std::set<std::pair<std::string_view, std::string_view>> bugs;
  const std::set<std::string> waiting = [this] {
    const std::scoped_lock lock{mutex_};
    return waiting_;
  }();
  for (auto at = entries.begin(); at != entries.end(); ++at) {
    const SnapshotIndex::Entry& entry = at->second;
    census.tenants.push_back(
        {.service = numbers.try_emplace(entry.card.service, numbers.size()).first->second,
         .bytes = entry.card.footprint.own_bytes,
         .removable = !entry.pinned && entry.files.use_count() == 1,
         .user = entry.card.user,
         .first_of_bug = !entry.card.signature.empty() &&
                         bugs.emplace(entry.card.service, entry.card.signature).second,
         .waiting = waiting.contains(at->first.second)});
    census.entries.push_back(at);
  }
  merge_old_services(census.tenants);
  forget_old_bugs(census.tenants);
  return census;
}

void Room::evict(const Census& census, std::size_t index, const std::string& why) {
  const std::string id = census.entries[index]->first.second;  // The entry is about to go.
  if (auto gone = index_.discard(census.turn, id, why); !gone)
    log::warn("{}", gone.error().describe());
}

// Whether evicting `victims`, with the code that they alone link, frees `lacking` bytes.
bool Room::frees_enough(const Census& census, const std::vector<std::size_t>& victims, Rank reach,
                        std::int64_t lacking) const {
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
Result<> Room::make_room(const Turn& turn, const Demand& demand) {
  const std::uint64_t before = used();
  const Left now = left(demand.needed);
  const std::int64_t lacking_at_first = signed_size(demand.bytes) - now.least();
  // Some file systems, btrfs among them, report freed space only later, so it is counted here.
  const auto lacking = [&] {
    return lacking_at_first - (signed_size(before) - signed_size(used()));
  };
  const auto fits = [&](Rank reach) {
    if (lacking() > 0) shelf_.collect({static_cast<std::uint64_t>(lacking()), 0}, reach);
    return lacking() <= 0 && (!demand.service || index_.count() < kMaxSnapshots);
  };
  if (fits(Rank::kIdle)) return {};
  // Others have filled the disk, and one file for the cache is no reason to make up for that.
  if (!demand.needed && now.on_disk < 0) return no_room(demand.bytes);

  const Census all = census(turn, demand.service.value_or(""));
  std::vector<std::size_t> surplus = surplus_order(all.tenants);
  if (!demand.needed)
    std::erase_if(surplus, [&](std::size_t index) { return all.tenants[index].waiting; });
  const std::set<std::size_t> spare{surplus.begin(), surplus.end()};
  const auto order =
      demand.service
          ? eviction_order(all.tenants, 0, *demand.service == name_of(TriggerKind::kManual))
          : surplus;
  const Rank reach = demand.needed ? Rank::kRunning : Rank::kExited;
  // Evict nothing for a write that cannot fit anyway.
  if (!frees_enough(all, order, reach, lacking())) return no_room(demand.bytes);
  for (const std::size_t index : order) {
    if (fits(spare.contains(index) ? Rank::kExited : reach)) return {};
    evict(all, index, "evicted to make room");
  }
  return fits(reach) ? Result<>{} : no_room(demand.bytes);
}

void Room::keep_to_share(const Turn& turn, const std::string& service, std::uint64_t bytes) {
  const Census all = census(turn, service);
  const std::int64_t spare =
      left().least() + signed_size(shelf_.usage().up_to(Rank::kExited).bytes + bytes);
  auto victims = over_share(all.tenants, 0, bytes,
                            static_cast<std::uint64_t>(std::max<std::int64_t>(spare, 0)));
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

Result<std::shared_ptr<Room::Reservation>> Room::reserve_snapshot(const std::string& service,
                                                                  std::uint64_t bytes) {
  ITRACE_CHECK(index_.mend());
  if (left().least() < signed_size(bytes)) {
    ITRACE_CHECK(index_.rescan());  // Somebody may have deleted files to make room.
    expire();
  }
  auto reservation = std::make_shared<Reservation>(*this);
  const Turn turn = index_.take_turn();
  ITRACE_CHECK(
      reservation->add(turn, {service, true, std::min(bytes, UINT64_MAX / 2) + kReserveStep}));
  keep_to_share(turn, service, reservation->bytes());
  return reservation;
}

Result<std::shared_ptr<Room::Reservation>> Room::reserve_code(std::uint64_t bytes, bool needed) {
  ITRACE_CHECK(index_.mend());
  auto reservation = std::make_shared<Reservation>(*this);
  ITRACE_CHECK(reservation->add(index_.take_turn(), {std::nullopt, needed, bytes}));
  return reservation;
}

Result<std::shared_ptr<Room::Reservation>> Room::reserve_spare(std::uint64_t bytes) {
  ITRACE_CHECK(index_.mend());
  const Turn turn = index_.take_turn();
  if (left(false).least() < signed_size(bytes)) return no_room(bytes);
  auto reservation = std::make_shared<Reservation>(*this);
  ITRACE_CHECK(reservation->add(turn, {std::nullopt, false, bytes}));
  return reservation;
}

void Room::expire() {
  const Duration max_age = config().max_age;
  if (max_age.count() == 0) return;
  const Duration now = std::chrono::system_clock::now().time_since_epoch();
  // One at a time, so that a new snapshot never waits for more than one deletion.
  SnapshotIndex::Position after{INT64_MIN, ""};
  while (true) {
    const Turn turn = index_.take_turn();
    const auto next = index_.entries(turn).upper_bound(after);
    if (next == index_.entries(turn).end() || next->first.first >= (now - max_age).count()) return;
    after = next->first;
    if (next->second.pinned) continue;
    const auto gone = index_.discard(turn, after.second, "older than max_age");
    if (!gone) log::warn("{}", gone.error().describe());
  }
}

void Room::vacuum() {
  if (auto read = index_.mend().and_then([this] { return index_.rescan(); }); !read)
    log::warn("reading the store: {}", read.error().describe());
  expire();
  // When others fill the disk we give back unused code, and no snapshot: those may tell why.
  shelf_.collect({static_cast<std::uint64_t>(std::max<std::int64_t>(-left(false).least(), 0)), 0},
                 Rank::kExited);

  const Turn turn = index_.take_turn();
  const auto within_limits = [&] {
    return left().in_store >= 0 && index_.count() <= kMaxSnapshots;
  };
  if (within_limits()) return;
  const Census all = census(turn, "");
  // Where the code of running programs alone exceeds the limit, losing every snapshot cures
  // nothing.
  const bool curable = shelf_.usage().held < max_size();
  for (const std::size_t index : curable ? full_order(all.tenants) : surplus_order(all.tenants)) {
    evict(all, index, "evicted because the store is over max_size");
    if (within_limits()) return;
  }
}

}  // namespace itrace
