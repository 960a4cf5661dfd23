#include "daemon/store/index.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/folder.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

constexpr std::size_t kMaxPageSize = 1000;
// Well inside the 4 MiB that gRPC clients accept by default.
constexpr std::size_t kMaxPageBytes = 2 * kMiB;

Failure not_found(const std::string& id) {
  return fail(ENOENT, fmt::format("there is no snapshot \"{}\"", printable(id.substr(0, 100))),
              "see `itracectl list`");
}

}  // namespace

class SnapshotIndex::Lease final : public SnapshotLease {
 public:
  Lease(std::string id, std::shared_ptr<Files> files, UniqueFd dir)
      : id_(std::move(id)), files_(std::move(files)), dir_(std::move(dir)) {}

  const std::string& id() const override { return id_; }
  int dir() const override { return dir_.get(); }

 private:
  const std::string id_;
  const std::shared_ptr<Files> files_;
  const UniqueFd dir_;
};

SnapshotIndex::Files::Files(SnapshotIndex& owner, std::uint64_t size) : store(owner), bytes(size) {
  store.snapshot_bytes_ += bytes;
}

SnapshotIndex::Files::~Files() {
  if (!doomed_name.empty()) {
    const int parent = store.layout_.incomplete.get();
    std::vector<std::uint64_t> code;
    if (const auto folder = open_at(parent, doomed_name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) {
      if (auto survey = store.catalog_.survey(folder->get())) code = survey->last_links();
    }
    const auto gone = remove_tree(parent, doomed_name);
    if (!gone) log::warn("deleting a snapshot: {}", gone.error().describe());
    store.shelf_.note_unlinked(code);
  }
  store.snapshot_bytes_ -= bytes;
}

std::size_t SnapshotIndex::count() const {
  const std::scoped_lock lock{mutex_};
  return entries_.size();
}

std::vector<std::string> SnapshotIndex::ids() const {
  const std::scoped_lock lock{mutex_};
  std::vector<std::string> ids;
  for (const auto& [position, entry] : entries_) ids.push_back(position.second);
  return ids;
}

Result<> SnapshotIndex::mend() {
  std::unique_lock disk{disk_mutex_};
  ITRACE_TRY(mended, layout_.mend());
  disk.unlock();
  return mended ? rescan() : Result<>{};
}

Result<> SnapshotIndex::rescan() {
  ITRACE_CHECK(shelf_.refresh());
  const std::scoped_lock disk{disk_mutex_};
  ITRACE_TRY(ids, list_folder(layout_.snapshots.get()));
  ITRACE_TRY(pins, list_folder(layout_.pins.get()));
  const auto among = [](const std::vector<std::string>& names, const std::string& name) {
    return std::binary_search(names.begin(), names.end(), name);
  };
  std::vector<std::string> gone;
  for (const auto& [id, time] : times_) {
    if (!among(ids, id)) gone.push_back(id);
  }
  for (const std::string& id : gone) unlist(id);
  std::vector<std::pair<std::string, Card>> grown;
  for (const auto& [position, entry] : entries_) {
    if (entry.card.whole || entry.files.use_count() != 1) continue;
    Card card = catalog_.card(position.second);
    if (card.whole || card.footprint.length != entry.card.footprint.length)
      grown.emplace_back(position.second, std::move(card));
  }
  for (auto& [id, card] : grown) {
    unlist(id);
    insert(id, std::move(card), among(pins, id));
  }
  for (const std::string& id : ids) {
    struct stat status {};
    if (!times_.contains(id) && is_snapshot_id(id) &&
        ::fstatat(layout_.snapshots.get(), id.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISDIR(status.st_mode)) {
      insert(id, catalog_.card(id), among(pins, id));
    }
  }
  for (const int folder : {layout_.pins.get(), layout_.index.get(), layout_.summaries.get()}) {
    ITRACE_TRY(names, list_folder(folder));
    for (const std::string& id : names) {
      if (!times_.contains(id)) ::unlinkat(folder, id.c_str(), 0);
    }
  }
  return {};
}

void SnapshotIndex::insert(const std::string& id, Card card, bool pinned) {
  if (v1::Analysis analysis; catalog_.read_analysis(id, analysis))
    card.signature = analysis.signature();
  const std::scoped_lock lock{mutex_};
  times_[id] = card.time_ns;
  Entry& entry = entries_[{card.time_ns, id}];
  entry.files = std::make_shared<Files>(*this, card.footprint.own_bytes);
  entry.card = std::move(card);
  entry.pinned = pinned;
}

std::shared_ptr<SnapshotIndex::Files> SnapshotIndex::unlist(const std::string& id) {
  const std::scoped_lock lock{mutex_};
  const auto time = times_.extract(id);
  return entries_.extract({time.mapped(), id}).mapped().files;
}

Result<> SnapshotIndex::commit(const std::string& id, const std::string& name,
                               v1::Snapshot& manifest, const Catalog::Survey& survey) {
  const std::scoped_lock disk{disk_mutex_};
  const int from = layout_.incomplete.get();
  const int to = layout_.snapshots.get();
  if (contains(id)) return fail(EEXIST, fmt::format("snapshot {} exists already", id));
  if (::renameat(from, name.c_str(), to, id.c_str()) != 0) {
    return fail_errno(errno, "moving the snapshot into place");
  }
  if (auto durable = make_durable(to, "the list of snapshots"); !durable) {
    ::renameat(to, id.c_str(), from, name.c_str());  // So that the draft discards it.
    return durable;
  }
  shelf_.note_linked(survey.code());
  insert(id, catalog_.record(id, manifest, survey.footprint), false);
  manifest.set_path(valid_utf8(fmt::format("{}/snapshots/{}", layout_.path, id)));
  manifest.set_size_bytes(survey.footprint.length);
  return {};
}

Result<> SnapshotIndex::discard(const Turn& /*turn*/, const std::string& id,
                                const std::string& why) {
  // Renaming first makes the snapshot vanish whole, whenever the daemon is killed.
  const std::string name = fmt::format("old-{}", ++deletions_);
  if (::renameat(layout_.snapshots.get(), id.c_str(), layout_.incomplete.get(), name.c_str()) !=
      0) {
    const int cause = errno;
    // A full disk may have no room even for the new name.
    if (cause == ENOSPC || cause == EDQUOT) {
      ITRACE_CHECK(remove_tree(layout_.snapshots.get(), id));
    } else if (cause != ENOENT) {
      return fail_errno(cause, "deleting snapshot " + id);
    }
  }
  unlist(id)->doomed_name = name;
  catalog_.forget(id);
  ::unlinkat(layout_.pins.get(), id.c_str(), 0);
  ::unlinkat(layout_.summaries.get(), id.c_str(), 0);
  if (on_removed_) on_removed_(id, why);
  return {};
}

bool SnapshotIndex::contains(const std::string& id) const {
  const std::scoped_lock lock{mutex_};
  return times_.contains(id);
}

Result<SnapshotIndex::Entries::iterator> SnapshotIndex::find(const std::string& id) {
  if (id.empty()) {
    return fail(EINVAL, "no snapshot was named", "give an id, the start of one, or \"latest\"");
  }
  if (id == "latest") {
    if (!entries_.empty()) return std::prev(entries_.end());
    return fail(ENOENT, "there are no snapshots yet", "take one with `itracectl snapshot`");
  }
  const auto found = times_.lower_bound(id);
  if (found == times_.end() || !found->first.starts_with(id)) return not_found(id);
  const auto next = std::next(found);
  if (found->first != id && next != times_.end() && next->first.starts_with(id)) {
    return fail(
        EINVAL,
        fmt::format("\"{}\" is ambiguous: it starts both {} and {}", id, found->first, next->first),
        "give more of the id");
  }
  return entries_.find({found->second, found->first});
}

Result<std::string> SnapshotIndex::list(const ListQuery& query, std::vector<v1::Snapshot>& page) {
  Position after{query.since_ns, ""};
  if (!query.page_token.empty()) {
    const auto parts = split(query.page_token, '/');
    const auto time = parts.size() == 2 ? parse_number<std::int64_t>(parts[0]) : std::nullopt;
    if (!time) {
      return fail(EINVAL, "the page token is not valid", "pass next_page_token as it was given");
    }
    after = std::max(after, Position{*time, parts[1]});
  }
  const std::size_t wanted = std::clamp<std::size_t>(query.page_size, 1, kMaxPageSize);
  std::size_t count = 0;
  std::size_t bytes = 0;
  std::string token;
  while (true) {
    std::unique_lock lock{mutex_};
    const auto next = entries_.upper_bound(after);
    if (next == entries_.end()) return std::string{};
    after = next->first;
    const Card card = next->second.card;
    const bool pinned = next->second.pinned;
    lock.unlock();

    v1::Snapshot manifest;
    if (!catalog_.describe(after.second, card, manifest, query.match)) continue;
    if (count == wanted || bytes >= kMaxPageBytes) return token;
    summarize(manifest);
    manifest.set_pinned(pinned);
    ++count;
    bytes += manifest.ByteSizeLong();
    token = fmt::format("{}/{}", after.first, after.second);
    page.push_back(std::move(manifest));
  }
}

Result<> SnapshotIndex::get(const std::string& id, v1::Snapshot& manifest) {
  std::unique_lock lock{mutex_};
  ITRACE_TRY(found, find(id));
  const std::string full_id = found->first.second;
  const Card card = found->second.card;
  const bool pinned = found->second.pinned;
  lock.unlock();
  if (!catalog_.describe(full_id, card, manifest)) return not_found(id);
  manifest.set_pinned(pinned);
  return {};
}

Result<std::unique_ptr<SnapshotLease>> SnapshotIndex::lease(const std::string& id) {
  std::unique_lock lock{mutex_};
  ITRACE_TRY(found, find(id));
  std::string full_id = found->first.second;
  auto files = found->second.files;
  lock.unlock();
  auto dir = open_at(layout_.snapshots.get(), full_id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!dir) return dir.error().code == ENOENT ? not_found(id) : fail(dir.error());
  return std::make_unique<Lease>(std::move(full_id), std::move(files), std::move(*dir));
}

Result<std::string> SnapshotIndex::remove(const std::string& id) {
  const Turn turn = take_turn();
  std::unique_lock lock{mutex_};
  ITRACE_TRY(found, find(id));
  std::string full_id = found->first.second;
  lock.unlock();
  ITRACE_CHECK(discard(turn, full_id, "deleted"));
  return full_id;
}

std::vector<std::string> SnapshotIndex::unanalysed() const {
  const std::scoped_lock lock{mutex_};
  std::vector<std::string> ids;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    const Card& card = entry->second.card;
    if (card.whole && card.signature.empty() && card.service != name_of(TriggerKind::kManual))
      ids.push_back(entry->first.second);
  }
  return ids;
}

Result<> SnapshotIndex::annotate(const std::string& id, const v1::Analysis& analysis) {
  const Turn turn = take_turn();
  if (!contains(id)) return not_found(id);
  // On a full disk it is analysed again by the next daemon.
  if (const auto written = catalog_.write_analysis(id, analysis); !written)
    log::warn("the summary of {}: {}", id, written.error().describe());
  const std::scoped_lock lock{mutex_};
  entries_.at({times_.at(id), id}).card.signature = analysis.signature();
  return {};
}

Result<std::string> SnapshotIndex::pin(const std::string& id, bool pinned) {
  const std::scoped_lock disk{disk_mutex_};
  std::unique_lock lock{mutex_};
  ITRACE_TRY(found, find(id));
  std::string full_id = found->first.second;
  lock.unlock();
  const int pins = layout_.pins.get();
  if (pinned) {
    const auto marker = open_at(pins, full_id, O_WRONLY | O_CREAT, 0600);
    if (!marker) return fail_in("pinning", marker.error());
  } else {
    ITRACE_CHECK(remove_tree(pins, full_id));
  }
  lock.lock();
  found->second.pinned = pinned;
  lock.unlock();
  ITRACE_CHECK(make_durable(pins, "the pin"));
  return full_id;
}

}  // namespace itrace
