#include "daemon/store/store.h"

#include <fmt/core.h>
#include "daemon/loop/worker.h"
#include "daemon/store/draft.h"
#include "daemon/store/room.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

// Drafts, leases and reservations must end before it does.
class DiskStore final : public Store {
 public:
  DiskStore(StoreLayout layout, const StoreConfig& config)
      : layout_(std::move(layout)),
        code_dir_(layout_.path + "/code"),
        room_(layout_, shelf_, catalog_, index_, config) {}

  Result<> read() {
    ITRACE_CHECK(index_.rescan());
    room_.look_at_disk();
    return {};
  }

  void configure(const StoreConfig& config) override { room_.configure(config); }
  void on_removed(SnapshotIndex::Removed callback) override {
    index_.on_removed(std::move(callback));
  }

  Result<std::unique_ptr<PendingSnapshot>> begin(const std::string& id, const std::string& service,
                                                 std::uint64_t bytes) override {
    if (!is_snapshot_id(id)) return fail(EINVAL, "the snapshot's id is not a plain name");
    if (contains(id)) return fail(EEXIST, fmt::format("snapshot {} exists already", id));
    const std::string key = service_key(service);
    ITRACE_TRY(reservation, room_.reserve_snapshot(key, bytes));
    DraftHost host;
    host.helper = &helper_;
    host.allow = [this, key, reservation](std::uint64_t written, std::uint64_t more) -> Result<> {
      reservation->wrote(written);
      if (written + more <= reservation->bytes()) return {};
      return reservation->add(index_.take_turn(),
                              {key, true, written + more - reservation->bytes()});
    };
    host.commit = [this, id](const std::string& name, v1::Snapshot& manifest,
                             const Catalog::Survey& survey) {
      return index_.commit(id, name, manifest, survey);
    };
    return open_draft(layout_, catalog_, id, std::move(host));
  }

  void vacuum() override { room_.vacuum(); }
  bool contains(const std::string& id) const override { return index_.contains(id); }

  void status(v1::StoreStatus& status) const override {
    status.set_path(valid_utf8(layout_.path));
    status.set_size_bytes(room_.used());
    status.set_max_size_bytes(room_.max_size());
    status.set_free_bytes(room_.disk_free());
    status.set_snapshots(index_.count());
  }

  Result<std::string> list(const ListQuery& query, std::vector<v1::Snapshot>& page) override {
    return index_.list(query, page);
  }
  Result<> get(const std::string& id, v1::Snapshot& manifest) override {
    return index_.get(id, manifest);
  }
  Result<std::unique_ptr<SnapshotLease>> lease(const std::string& id) override {
    return index_.lease(id);
  }
  Result<std::string> pin(const std::string& id, bool pinned) override {
    return index_.pin(id, pinned);
  }

  Result<std::string> remove(const std::string& id) override {
    auto removed = index_.remove(id);
    room_.look_at_disk();
    return removed;
  }

  std::vector<std::string> ids() const override { return index_.ids(); }
  void set_waiting(std::set<std::string> ids) override { room_.set_waiting(std::move(ids)); }

  std::vector<std::string> unanalysed() const override { return index_.unanalysed(); }
  Result<> annotate(const std::string& id, const v1::Analysis& analysis) override {
    return index_.annotate(id, analysis);
  }

  const std::string& path() const override { return layout_.path; }
  Result<std::shared_ptr<CodeReservation>> reserve_spare(std::uint64_t bytes) override {
    return room_.reserve_spare(bytes);
  }

  const std::string& code_dir() const override { return code_dir_; }
  CodeShelf& code_shelf() override { return shelf_; }
  std::uint64_t max_size() const override { return room_.max_size(); }

  Result<std::shared_ptr<CodeReservation>> reserve_code(std::uint64_t bytes, bool needed) override {
    return room_.reserve_code(bytes, needed);
  }

 private:
  const StoreLayout layout_;
  const std::string code_dir_;
  CodeShelf shelf_{layout_};
  const Catalog catalog_{layout_, shelf_};
  SnapshotIndex index_{layout_, shelf_, catalog_};
  Room room_;
  Worker helper_{"itraced-sync", 16};
};

}  // namespace

Result<std::unique_ptr<Store>> Store::open(const std::string& state_dir,
                                           const StoreConfig& config) {
  ITRACE_TRY(layout, StoreLayout::open(state_dir));
  auto store = std::make_unique<DiskStore>(std::move(layout), config);
  if (auto read = store->read(); !read) return fail_in(printable(state_dir), read.error());
  return store;
}

}  // namespace itrace
