#include "daemon/store/draft.h"

#include <fmt/core.h>

#include <future>
#include <set>
#include <vector>

#include "daemon/store/layout.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/base/folder.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

class Draft final : public PendingSnapshot {
 public:
  Draft(const StoreLayout& layout, const Catalog& catalog, const std::string& id, DraftHost host)
      : layout_(layout), catalog_(catalog), id_(id), host_(std::move(host)) {}

  ~Draft() override {
    for (const auto* steps : {&fills_, &syncs_}) {
      for (const auto& step : *steps) step.wait();
    }
    if (!folder_ || published_) return;
    const auto gone = remove_tree(layout_.incomplete.get(), name_);
    if (!gone) log::warn("discarding snapshot {}: {}", id_, gone.error().describe());
  }

  Result<> start() {
    const int parent = layout_.incomplete.get();
    if (::mkdirat(parent, name_.c_str(), 0700) != 0) {
      return fail_errno(errno, "making the snapshot's folder");
    }
    auto folder = open_at(parent, name_, O_RDONLY | O_DIRECTORY);
    if (!folder) {
      ::unlinkat(parent, name_.c_str(), AT_REMOVEDIR);
      return fail(folder.error());
    }
    folder_ = std::move(*folder);
    return layout_.share(parent, name_, true);
  }

  Result<UniqueFd> create(const std::string& name) override {
    ITRACE_TRY(file, open_new(name));
    // The same open file, so that no write error can be missed between its close and our sync.
    UniqueFd own{::fcntl(file.get(), F_DUPFD_CLOEXEC, 0)};
    if (!own) return fail_errno(errno, "opening a file of the snapshot");
    files_.emplace_back(name, std::move(own));
    return std::move(file);
  }

  Result<> create_behind(const std::string& name, std::function<Result<>(int)> fill) override {
    ITRACE_TRY(opened, open_new(name));
    const auto file = std::make_shared<UniqueFd>(std::move(opened));
    const Step filled = hand_over([file, fill = std::move(fill)] { return fill(file->get()); });
    fills_.push_back(filled);
    syncs_.push_back(hand_over([file, name, filled] {
      return filled.get().and_then([&] { return make_durable(file->get(), name); });
    }));
    return {};
  }

  Result<> link(const std::string& source, const std::string& name) override {
    ITRACE_CHECK(make_parents(name));
    if (::linkat(AT_FDCWD, source.c_str(), folder_.get(), name.c_str(), 0) == 0) return {};
    const int cause = errno;
    return fail_errno(cause, "linking " + printable(name));
  }

  // Each sync costs a disk flush, so only the written files and the list of snapshots get one. The
  // folders and links were made before the manifest, and a journal commits in order. Linked code is
  // durable already.
  Result<> publish(v1::Snapshot& manifest) override {
    if (published_) return fail(EINVAL, "the snapshot is already published");
    start_writeback();
    manifest.set_format_version(kFormatVersion);
    manifest.set_id(id_);
    ITRACE_TRY(text, manifest_text(manifest));
    ITRACE_TRY(file, create(kManifestName));
    if (auto wrote = write_all(file.get(), bytes_of(text)); !wrote) {
      return fail_in(kManifestName, wrote.error());
    }
    start_writeback();
    for (const Step& filled : fills_) ITRACE_CHECK(filled.get());
    ITRACE_TRY(survey, catalog_.survey(folder_.get()));
    ITRACE_CHECK(
        host_.allow(survey.footprint.own_bytes, manifest.ByteSizeLong()));  // Its index record.
    for (const auto& [name, fd] : files_) ITRACE_CHECK(make_durable(fd.get(), name));
    for (const Step& synced : syncs_) ITRACE_CHECK(synced.get());
    if (manifest.root_only() && ::fchmod(folder_.get(), 0700) != 0) {
      return fail_errno(errno, "keeping the snapshot for root");
    }
    ITRACE_CHECK(host_.commit(name_, manifest, survey));
    published_ = true;
    files_.clear();
    host_ = {};
    return {};
  }

 private:
  using Step = std::shared_future<Result<>>;

  // If the helper has too much to do, the work is done here and now.
  Step hand_over(std::function<Result<>()> work) const {
    const auto task = std::make_shared<std::packaged_task<Result<>()>>(std::move(work));
    Step step = task->get_future().share();
    if (!host_.helper->try_post([task] { (*task)(); })) (*task)();
    return step;
  }

  Result<UniqueFd> open_new(const std::string& name) {
    ITRACE_CHECK(make_parents(name));
    ITRACE_TRY(file, open_at(folder_.get(), name, O_RDWR | O_CREAT | O_EXCL, 0600));
    ITRACE_CHECK(layout_.share(folder_.get(), name, false));
    return std::move(file);
  }

  // The disk then works on all files at once, and while we do the rest.
  void start_writeback() {
    for (; started_ < files_.size(); ++started_) {
      ::sync_file_range(files_[started_].second.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
    }
  }

  Result<> make_parents(const std::string& name) {
    if (published_ || !is_inner_path(name)) {
      return fail(EINVAL, fmt::format("\"{}\" cannot be added to the snapshot", printable(name)));
    }
    for (auto end = name.find('/'); end != std::string::npos; end = name.find('/', end + 1)) {
      const std::string parent = name.substr(0, end);
      if (folders_.contains(parent)) continue;
      if (::mkdirat(folder_.get(), parent.c_str(), 0700) != 0) {
        const int cause = errno;
        return fail_errno(cause, "making " + printable(parent));
      }
      ITRACE_CHECK(layout_.share(folder_.get(), parent, true));
      folders_.insert(parent);
    }
    return {};
  }

  const StoreLayout& layout_;
  const Catalog& catalog_;
  const std::string id_;
  const std::string name_ = "new-" + id_;
  DraftHost host_;
  UniqueFd folder_;
  std::set<std::string> folders_;
  std::vector<std::pair<std::string, UniqueFd>> files_;
  std::size_t started_ = 0;
  std::vector<Step> fills_;
  std::vector<Step> syncs_;
  bool published_ = false;
};

}  // namespace

Result<std::unique_ptr<PendingSnapshot>> open_draft(const StoreLayout& layout,
                                                    const Catalog& catalog, const std::string& id,
                                                    DraftHost host) {
  auto draft = std::make_unique<Draft>(layout, catalog, id, std::move(host));
  ITRACE_CHECK(draft->start());
  return draft;
}

}  // namespace itrace
