#include "daemon/store/catalog.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <optional>

#include "daemon/store/code_shelf.h"
#include "daemon/store/layout.h"
#include "itrace/v1/snapshot.pb.h"
#include "lib/base/folder.h"
#include "lib/base/service.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/snapshot/kinds.h"
#include "lib/snapshot/manifest.h"
#include "lib/snapshot/subject.h"

namespace itrace {
namespace {

constexpr std::int64_t kSecond = 1000000000;
constexpr std::size_t kMaxIdLength = 128;
constexpr std::uint64_t kMagic = 0x3130'7864'6e69'7469;  // "itindx01"

// The start of a file of `index`. The manifest follows, in protobuf's wire format.
struct Header {
  std::uint64_t magic = 0;
  std::array<std::int64_t, 3> manifest_stamp{};
  std::int64_t time_ns = 0;
  Footprint footprint;
  std::uint64_t body_hash = 0;  // The file is not synced, so a power cut may tear it.
  std::array<char, kMaxServiceLength> service{};
};

std::int64_t to_ns(std::int64_t seconds, std::int64_t nanoseconds) {
  constexpr std::int64_t kLatest = INT64_MAX / kSecond - 4;
  return std::clamp<std::int64_t>(seconds, 0, kLatest) * kSecond + nanoseconds;
}

std::optional<std::array<std::int64_t, 3>> manifest_stamp(int snapshots, const std::string& id) {
  struct stat status {};
  const std::string path = fmt::format("{}/{}", id, kManifestName);
  if (::fstatat(snapshots, path.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return std::nullopt;
  return std::array<std::int64_t, 3>{static_cast<std::int64_t>(status.st_ino), status.st_size,
                                     to_ns(status.st_ctim.tv_sec, status.st_ctim.tv_nsec)};
}

// Leaves `file` at the start of the body.
std::optional<Header> current_header(const StoreLayout& layout, const std::string& id,
                                     UniqueFd& file) {
  file.reset(::openat(layout.index.get(), id.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW));
  Header header;
  if (!file || ::read(file.get(), &header, sizeof header) != sizeof header ||
      header.magic != kMagic ||
      header.manifest_stamp != manifest_stamp(layout.snapshots.get(), id)) {
    return std::nullopt;
  }
  return header;
}

// For a snapshot whose manifest cannot say.
std::int64_t guess_time(int snapshots, const std::string& id) {
  std::tm parts{};
  if (::strptime(id.c_str(), "%Y%m%d-%H%M%S", &parts) != nullptr) return to_ns(::timegm(&parts), 0);
  struct stat status {};
  ::fstatat(snapshots, id.c_str(), &status, AT_SYMLINK_NOFOLLOW);
  return to_ns(status.st_mtim.tv_sec, 0);
}

Result<> check_file(int folder, const std::string& name, std::uint64_t length) {
  struct stat status {};
  if (::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) {
    const int cause = errno;
    return cause == ENOENT ? fail(cause, name + " is missing") : fail_errno(cause, name);
  }
  if (!S_ISREG(status.st_mode)) return fail(EBADMSG, name + " is not a regular file");
  if (length != 0 && static_cast<std::uint64_t>(status.st_size) != length) {
    return fail(EBADMSG,
                fmt::format("{} has {} bytes, and should have {}", name, status.st_size, length));
  }
  return {};
}

Result<> check_files(int folder, const v1::Snapshot& manifest) {
  ITRACE_CHECK(check_file(folder, kPerfDataName, manifest.perf_data_bytes()));
  ITRACE_TRY(data, open_regular(folder, kPerfDataName));
  std::array<char, 8> magic{};
  if (::read(data.get(), magic.data(), magic.size()) < 0) return fail_errno(errno, kPerfDataName);
  if (std::string_view{magic.data(), magic.size()} != "PERFILE2") {
    return fail(EBADMSG, "perf.data does not start with perf's header");
  }
  for (const v1::Code& code : manifest.code()) {
    ITRACE_CHECK(check_file(folder, code.file(), code.size_bytes()));
  }
  return {};
}

Card card_of(int snapshots, const std::string& id, const v1::Snapshot& manifest,
             const Footprint& size) {
  return {.service = service_key(manifest.service()),
          .user = service_of(subject_of(manifest.trigger())).user,
          .time_ns = manifest.has_time() ? to_ns(manifest.time().seconds(), manifest.time().nanos())
                                         : guess_time(snapshots, id),
          .footprint = size};
}

}  // namespace

std::string service_key(const std::string& service) {
  if (service.size() <= kMaxServiceLength) return service;
  return fmt::format("{}{:016x}", service.substr(0, kMaxServiceLength - 16),
                     std::hash<std::string>{}(service));
}

bool is_snapshot_id(const std::string& id) {
  return !id.empty() && id.size() <= kMaxIdLength && id[0] != '.' &&
         std::all_of(id.begin(), id.end(), [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
                  c == '-' || c == '_' || c == '.';
         });
}

std::vector<std::uint64_t> Catalog::Survey::code() const {
  std::vector<std::uint64_t> inodes;
  for (const auto& [inode, counts] : links) inodes.push_back(inode);
  return inodes;
}

std::vector<std::uint64_t> Catalog::Survey::last_links() const {
  std::vector<std::uint64_t> inodes;
  for (const auto& [inode, counts] : links) {
    if (counts.first == counts.second) inodes.push_back(inode);
  }
  return inodes;
}

void Catalog::Survey::add_links(const Survey& other) {
  for (const auto& [inode, counts] : other.links) {
    links[inode] = {links[inode].first + counts.first, counts.second};
  }
}

Result<Catalog::Survey> Catalog::survey(int folder) const {
  ITRACE_TRY(entries, walk_folder(folder));
  Survey survey;
  survey.footprint.own_bytes = 4 * kKiB;  // The folder itself.
  for (const FolderEntry& entry : entries) {
    const struct stat& status = entry.status;
    const bool file = S_ISREG(status.st_mode);
    if (file) survey.footprint.length += static_cast<std::uint64_t>(status.st_size);
    if (!file || status.st_nlink == 1 || !shelf_.has_inode(status.st_ino)) {
      survey.footprint.own_bytes += disk_bytes(status);
      continue;
    }
    auto& [own, all] = survey.links[status.st_ino];
    all = status.st_nlink - 1;
    if (++own == 1) survey.footprint.shared_bytes += disk_bytes(status);
  }
  return survey;
}

Card Catalog::record(const std::string& id, const v1::Snapshot& manifest,
                     const Footprint& size) const {
  const std::string body = manifest.SerializeAsString();
  Card card = card_of(layout_.snapshots.get(), id, manifest, size);
  card.footprint.own_bytes += round_up(sizeof(Header) + body.size(), 4 * kKiB);
  if (manifest.trigger().kind() == TriggerKind::kCrash)
    card.footprint.own_bytes += 4 * kKiB;  // Its analysis.
  Header header{.magic = kMagic,
                .time_ns = card.time_ns,
                .footprint = card.footprint,
                .body_hash = std::hash<std::string>{}(body)};
  card.service.copy(header.service.data(), header.service.size());
  const auto stamp = manifest_stamp(layout_.snapshots.get(), id);
  const auto file = open_at(layout_.index.get(), id, O_WRONLY | O_CREAT | O_TRUNC, 0600);
  if (stamp) header.manifest_stamp = *stamp;
  // Without the record, the manifest is parsed each time.
  if (!file || !write_all(file->get(), object_bytes(header)) ||
      !write_all(file->get(), bytes_of(body))) {
    forget(id);
  }
  return card;
}

void Catalog::forget(const std::string& id) const {
  ::unlinkat(layout_.index.get(), id.c_str(), 0);
}

bool Catalog::read_analysis(const std::string& id, v1::Analysis& analysis) const {
  const auto content = read_file(id, kMiB, layout_.summaries.get());
  return content && analysis.ParseFromString(*content) && !analysis.signature().empty();
}

Result<> Catalog::write_analysis(const std::string& id, const v1::Analysis& analysis) const {
  ITRACE_TRY(file, open_at(layout_.summaries.get(), id, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  return write_all(file.get(), bytes_of(analysis.SerializeAsString()));
}

Card Catalog::card(const std::string& id) const {
  UniqueFd file;
  if (const auto header = current_header(layout_, id, file)) {
    return Card{.service = std::string{load_string(object_bytes(header->service), 0)},
                .time_ns = header->time_ns,
                .footprint = header->footprint};
  }
  Footprint size;
  if (const auto folder =
          open_at(layout_.snapshots.get(), id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)) {
    if (const auto found = survey(folder->get())) size = found->footprint;
    v1::Snapshot manifest;
    if (read_manifest(folder->get(), manifest)) {
      if (check_files(folder->get(), manifest)) return record(id, manifest, size);
      Card card = card_of(layout_.snapshots.get(), id, manifest, size);
      card.whole = false;
      return card;
    }
  }
  return Card{.service = "(damaged)",
              .time_ns = guess_time(layout_.snapshots.get(), id),
              .footprint = size,
              .whole = false};
}

Result<> Catalog::read(const std::string& id, int folder, v1::Snapshot& manifest) const {
  UniqueFd file;
  if (const auto header = current_header(layout_, id, file)) {
    const auto body = read_all(file.get(), kMaxManifestBytes);
    if (body && std::hash<std::string>{}(*body) == header->body_hash &&
        manifest.ParseFromString(*body)) {
      return {};
    }
  }
  auto parsed = read_manifest(folder, manifest);
  if (!parsed && parsed.error().code == ENOENT) return fail(ENOENT, "manifest.json is missing");
  return parsed;
}

bool Catalog::describe(const std::string& id, const Card& card, v1::Snapshot& manifest,
                       const Matcher& match) const {
  const auto folder = open_at(layout_.snapshots.get(), id, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder && folder.error().code == ENOENT) return false;
  Result<> whole = folder ? read(id, folder->get(), manifest) : fail(folder.error());
  if (!whole) {
    manifest.Clear();
    manifest.mutable_time()->set_seconds(card.time_ns / kSecond);
  }
  manifest.clear_analysis();
  if (!card.signature.empty()) read_analysis(id, *manifest.mutable_analysis());
  if (!snapshot_matches(match, manifest)) return false;
  if (whole) whole = check_files(folder->get(), manifest);
  manifest.set_id(id);
  manifest.set_path(valid_utf8(fmt::format("{}/snapshots/{}", layout_.path, id)));
  manifest.set_size_bytes(card.footprint.length);
  if (whole) return true;
  manifest.set_damaged(true);
  manifest.set_damage(printable(whole.error().describe()));
  // A snapshot that was deleted while we looked is not damaged.
  return ::faccessat(layout_.snapshots.get(), id.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

}  // namespace itrace
