#include "client/itracectl/connection/fleet.h"

#include <fmt/chrono.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/time_util.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <set>

#include "lib/base/folder.h"
#include "lib/base/input_file.h"
#include "lib/base/scratch.h"
#include "lib/base/text.h"
#include "lib/bucket/code.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"
#include "lib/snapshot/subject.h"

namespace itrace::ctl {
namespace {

using bucket::Listed;

constexpr std::size_t kFirstPage = 50;
constexpr std::size_t kSecondLength = 15;  // Of an id, up to its second.
constexpr int kMostExamples = 4;
constexpr int kMostBuilds = 8;

// Where no process fired the trigger, a MATCH is about processes that only the summary lists.
bool needs_summary(const Listed& listed, const Matcher& matcher) {
  const auto is_of_process = [](const MatchTerm& term) {
    return term.field < MatchTerm::Field::kSignature;
  };
  return !listed.whole ||
         (listed.facts.trigger().pid() == 0 && std::ranges::any_of(matcher.terms(), is_of_process));
}

void add_crash(const v1::Snapshot& snapshot, v1::Bug& bug) {
  const v1::Trigger& trigger = snapshot.trigger();
  if (bug.count() == 0) *bug.mutable_first_seen() = snapshot.time();
  *bug.mutable_last_seen() = snapshot.time();
  bug.set_count(bug.count() + 1);
  bug.set_signature(snapshot.analysis().signature());
  bug.set_site(snapshot.analysis().site());
  bug.set_latest_id(snapshot.id());
  bug.set_signal_name(trigger.signal_name());
  const std::string& build = snapshot.analysis().build_id();
  if (!build.empty() && bug.build_ids_size() < kMostBuilds &&
      std::ranges::count(bug.build_ids(), build) == 0)
    bug.add_build_ids(build);
  if (bug.processes_size() == kMostExamples) bug.mutable_processes()->DeleteSubrange(0, 1);
  v1::Process& process = *bug.add_processes();
  process.set_pid(trigger.pid());
  process.set_comm(trigger.comm());
  process.set_exe(trigger.exe());
  set_pod(pod_of(trigger), process);
}

// Gives open_regular_file() the code of one folder, for as long as it lives.
class LateCode {
 public:
  LateCode(std::shared_ptr<Bucket> bucket, const v1::StoredSnapshot& stored,
           std::shared_ptr<ScratchFolder> folder)
      : bucket_(std::move(bucket)), folder_(std::move(folder)) {
    for (const v1::Code& code : stored.snapshot().code()) {
      if (const auto digest = stored.code().find(code.file()); digest != stored.code().end())
        files_.try_emplace(folder_->path() + "/" + code.file(),
                           File{code.path(), digest->second, code.size_bytes(), {}});
    }
    supply_files_through(std::bind_front(&LateCode::open, this));
  }
  LateCode(const LateCode&) = delete;
  LateCode& operator=(const LateCode&) = delete;
  ~LateCode() { supply_files_through(nullptr); }

 private:
  struct File {
    std::string name;
    std::string sha256;
    std::uint64_t size;
    UniqueFd content;
  };

  // In memory, since root has by then given up the right to write in the folder.
  UniqueFd open(const std::string& path) {
    const std::scoped_lock lock{mutex_};
    const auto found = files_.find(path);
    if (found == files_.end()) return {};
    File& file = found->second;
    if (!file.content) {
      file.content.reset(::memfd_create("itrace-code", MFD_CLOEXEC));
      if (const auto got = bucket::get_code(*bucket_, file.sha256, file.size, file.content.get());
          !got) {
        complain(fmt::format("the code of {} is missing: {}", file.name, got.error().describe()));
        files_.erase(found);
        return {};
      }
    }
    ::lseek(file.content.get(), 0, SEEK_SET);
    return UniqueFd{::fcntl(file.content.get(), F_DUPFD_CLOEXEC, 0)};
  }

  const std::shared_ptr<Bucket> bucket_;
  const std::shared_ptr<ScratchFolder> folder_;
  std::mutex mutex_;
  std::map<std::string, File> files_;
};

}  // namespace

Result<Fleet> Fleet::open(const Globals& globals) {
  ITRACE_TRY(account, Account::of_user());
  auto address = BucketAddress::parse(globals.store, account.endpoint, account.region);
  if (!address) return fail_in("--store, with the AWS_* variables", address.error());
  return Fleet{std::make_shared<Bucket>(std::move(*address), account)};
}

Result<v1::StoredSnapshot> Fleet::read_summary(const Listed& listed) {
  ITRACE_TRY(text, bucket_->get(listed.key, kMaxManifestBytes));
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  v1::StoredSnapshot stored;
  if (!google::protobuf::util::JsonStringToMessage(text, &stored, options).ok() ||
      bucket::fleet_id_of(stored.snapshot()) != listed.fleet_id)
    return fail(EBADMSG, fmt::format("the summary of {} is damaged", listed.fleet_id));
  const BucketAddress& address = bucket_->address();
  stored.mutable_snapshot()->set_path(fmt::format("s3://{}/{}{}", address.bucket, address.prefix,
                                                  bucket::archive_key(listed.fleet_id)));
  return stored;
}

Result<std::vector<Listed>> Fleet::find(const v1::ListSnapshotsRequest& request,
                                        std::size_t newest) {
  ITRACE_TRY(matcher,
             Matcher::parse({request.match().begin(), request.match().end()}, Matcher::Of::kFleet));
  // Keys are in order only down to the second.
  std::string oldest = fmt::format(
      "{:%Y%m%d-%H%M%S}", fmt::gmtime(std::max<std::time_t>(request.since().seconds(), 0)));
  std::vector<Listed> found;
  const bool is_short = newest < kFirstPage || request.has_since();
  ITRACE_CHECK(bucket_->list(
      std::string{bucket::kIndex}, is_short ? kFirstPage : Bucket::kLargestPage,
      [&](const std::string& key) {
        std::optional<Listed> listed = bucket::parse_index_key(key);
        if (!listed || (!found.empty() && found.back().fleet_id == listed->fleet_id)) return true;
        if (listed->fleet_id < oldest) return false;
        if (needs_summary(*listed, matcher)) {
          auto stored = read_summary(*listed);
          if (!stored) complain(stored.error().describe());
          if (!stored) return true;
          listed->facts = std::move(*stored->mutable_snapshot());
        }
        if (listed->facts.time() < request.since() || !snapshot_matches(matcher, listed->facts))
          return true;
        summarize(listed->facts);
        found.push_back(std::move(*listed));
        if (found.size() == newest) oldest = found.back().fleet_id.substr(0, kSecondLength);
        return found.size() <= kMostListed;
      }));
  if (found.size() > kMostListed)
    return fail(EFBIG, fmt::format("more than {} snapshots match", kMostListed),
                "narrow them with --since");
  std::ranges::stable_sort(
      found, [](const Listed& a, const Listed& b) { return a.facts.time() < b.facts.time(); });
  found.erase(found.begin(),
              found.end() - static_cast<std::ptrdiff_t>(std::min(found.size(), newest)));
  return found;
}

Result<v1::ListSnapshotsResponse> Fleet::list(const v1::ListSnapshotsRequest& request) {
  ITRACE_TRY(found, find(request, kMostListed + 1));
  v1::ListSnapshotsResponse response;
  for (Listed& listed : found) *response.add_snapshots() = std::move(listed.facts);
  return response;
}

Result<std::string> Fleet::latest(const v1::ListSnapshotsRequest& request) {
  ITRACE_TRY(found, find(request, 1));
  return found.empty() ? "" : found[0].fleet_id;
}

Result<v1::ListBugsResponse> Fleet::list_bugs(const v1::ListSnapshotsRequest& request) {
  ITRACE_TRY(all, list(request));
  std::map<std::string, std::pair<v1::Bug, std::set<std::string>>> bugs;
  for (const v1::Snapshot& snapshot : all.snapshots()) {
    if (snapshot.analysis().signature().empty()) continue;
    auto& [bug, hosts] = bugs[snapshot.analysis().signature()];
    add_crash(snapshot, bug);
    hosts.insert(snapshot.host().hostname());
    bug.set_hosts(static_cast<std::uint32_t>(hosts.size()));
  }
  v1::ListBugsResponse response;
  for (auto& [signature, entry] : bugs) *response.add_bugs() = std::move(entry.first);
  std::stable_sort(
      response.mutable_bugs()->pointer_begin(), response.mutable_bugs()->pointer_end(),
      [](const v1::Bug* a, const v1::Bug* b) { return a->last_seen() < b->last_seen(); });
  return response;
}

Result<v1::StoredSnapshot> Fleet::get(const std::string& id) {
  std::vector<Listed> found;
  if (id == "latest") {
    ITRACE_TRY(newest, find({}, 1));
    found = std::move(newest);
  } else if (!id.empty()) {
    ITRACE_CHECK(bucket_->list(bucket::index_start(id), kFirstPage, [&](const std::string& key) {
      std::optional<Listed> listed = bucket::parse_index_key(key);
      if (listed && (found.empty() || found.back().fleet_id != listed->fleet_id))
        found.push_back(std::move(*listed));
      return found.size() < 2;
    }));
  }
  if (found.empty())
    return fail(ENOENT,
                id == "latest" ? "the store has no snapshots yet"
                               : fmt::format("the store has no snapshot \"{}\"", id),
                "see `itracectl --store URL list`");
  if (found.size() > 1)
    return wrong_usage(fmt::format("\"{}\" is ambiguous: it starts both {} and {}", id,
                                   found[0].fleet_id, found[1].fleet_id),
                       "give more of it");
  return read_summary(found[0]);
}

Result<LocalSource> Fleet::fetch(const v1::StoredSnapshot& stored, Code code) {
  ITRACE_TRY(scratch, ScratchFolder::create());
  ITRACE_TRY(folder, open_file(scratch->path(), O_RDONLY | O_DIRECTORY));
  Result<Spool> spool;
  ITRACE_CHECK(bucket_->get(
      bucket::archive_key(bucket::fleet_id_of(stored.snapshot())), [&]() -> Http::Sink {
        spool = Spool::create();
        return [&](Bytes bytes) { return spool ? spool->append(bytes) : fail(spool.error()); };
      }));
  ITRACE_TRY(archive, spool.and_then([](const Spool& whole) { return whole.map(); }));
  ITRACE_CHECK(extract_archive(archive.bytes(), folder.get()));
  if (code == Code::kLater)
    return LocalSource{scratch->path(), std::make_shared<LateCode>(bucket_, stored, scratch)};

  for (const v1::Code& each : stored.snapshot().code()) {
    const auto digest = stored.code().find(each.file());
    const std::filesystem::path path = scratch->path() + "/" + each.file();
    std::error_code error;
    if (digest == stored.code().end() || !is_inner_path(each.file()) ||
        std::filesystem::exists(path, error))
      continue;
    std::filesystem::create_directories(path.parent_path(), error);
    ITRACE_TRY(file, open_file(path, O_RDWR | O_CREAT | O_EXCL, 0600));
    if (const auto got = bucket::get_code(*bucket_, digest->second, each.size_bytes(), file.get());
        !got)
      return fail_in("fetching " + each.path(), got.error());
  }
  return LocalSource{scratch->path(), scratch};
}

}  // namespace itrace::ctl
