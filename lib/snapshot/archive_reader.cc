#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "lib/base/folder.h"
#include "lib/base/text.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

constexpr std::size_t kBlockSize = 256 * kKiB;
constexpr std::uint64_t kSpareSpace = 16 * kMiB;

using Archive = std::unique_ptr<archive, int (*)(archive*)>;

Failure refuse(std::string_view name, std::string_view why) {
  return fail(EBADMSG,
              fmt::format("the archive's entry \"{}\" {}", printable(name.substr(0, 200)), why),
              "make the file with `itracectl get`");
}

Failure damaged(archive* tar) {
  const char* why = ::archive_error_string(tar);
  return fail(EBADMSG,
              fmt::format("the archive is damaged or cut short ({})",
                          printable(why != nullptr ? why : "no reason given")),
              "download or copy it again");
}

// Only regular files and folders are ever made, and only at inner paths. So no path below the
// target can lead out of it.
class Extractor {
 public:
  Extractor(archive* tar, int target, const ExtractLimits& limits)
      : tar_(tar), target_(target), limits_(limits) {}

  Result<> run() {
    while (true) {
      archive_entry* entry = nullptr;
      const int status = ::archive_read_next_header(tar_, &entry);
      if (status == ARCHIVE_EOF) return hoist();
      if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return damaged(tar_);
      ITRACE_CHECK(extract(entry));
    }
  }

 private:
  Result<> count_entry() {
    if (++entries_ <= limits_.max_entries) return {};
    return fail(EFBIG, fmt::format("the archive holds more than {} files", limits_.max_entries));
  }

  Result<> extract(archive_entry* entry) {
    ITRACE_CHECK(count_entry());
    const char* stated = ::archive_entry_pathname(entry);
    std::string_view name = stated != nullptr ? stated : "";
    const auto type = ::archive_entry_filetype(entry);
    if (::archive_entry_hardlink(entry) != nullptr || type == AE_IFLNK) {
      return refuse(name, "is a link");
    }
    if (type != AE_IFREG && type != AE_IFDIR) return refuse(name, "is not a file or a folder");
    if (name.starts_with("./")) name.remove_prefix(2);
    if (type == AE_IFDIR) {
      if (::archive_entry_size(entry) != 0) return refuse(name, "is a folder with a size");
      if (name.empty() || name == ".") return {};
      if (name.size() > 1 && name.ends_with('/')) name.remove_suffix(1);
    }
    if (!is_inner_path(name)) return refuse(name, "has a path that leads outside the snapshot");
    const std::string path{name};
    ITRACE_CHECK(make_parents(path));
    if (type == AE_IFREG) return write_file(path, ::archive_entry_size(entry));
    if (::mkdirat(target_, path.c_str(), 0700) == 0 || errno == EEXIST) return {};
    const int cause = errno;
    return fail_errno(cause, "unpacking " + printable(path));
  }

  // A failure to make one shows when the entry itself is made.
  Result<> make_parents(const std::string& path) {
    for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
      if (::mkdirat(target_, path.substr(0, end).c_str(), 0700) == 0) ITRACE_CHECK(count_entry());
    }
    return {};
  }

  Result<> reserve(const std::string& path, std::uint64_t size) {
    if (size > limits_.max_bytes - bytes_) {
      return fail(EFBIG,
                  fmt::format("the archive's entry \"{}\" claims {}, which takes it past {}",
                              printable(path), format_size(size), format_size(limits_.max_bytes)));
    }
    bytes_ += size;
    struct statvfs disk {};
    if (::fstatvfs(target_, &disk) == 0 && disk.f_blocks != 0 &&
        size + kSpareSpace > disk.f_bavail * disk.f_frsize) {
      return fail(
          ENOSPC,
          fmt::format("the archive's entry \"{}\" claims {}, and only {} is free", printable(path),
                      format_size(size), format_size(disk.f_bavail * disk.f_frsize)),
          "free some space, or set TMPDIR to a larger file system");
    }
    return {};
  }

  Result<> write_file(const std::string& path, la_int64_t size) {
    if (size < 0) return refuse(path, "has a negative size");
    auto remaining = static_cast<std::uint64_t>(size);
    ITRACE_CHECK(reserve(path, remaining));
    auto file = open_at(target_, path, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW, 0600);
    if (!file && file.error().code == EEXIST) return refuse(path, "appears twice");
    if (!file) return fail(file.error());
    while (remaining > 0) {
      const la_ssize_t got =
          ::archive_read_data(tar_, block_.data(), std::min<std::uint64_t>(kBlockSize, remaining));
      if (got < 0) return damaged(tar_);
      if (got == 0) return refuse(path, "is shorter than it claims");
      const auto wrote = write_all(file->get(), {block_.data(), static_cast<std::size_t>(got)});
      if (!wrote) return fail_in("unpacking " + printable(path), wrote.error());
      remaining -= static_cast<std::uint64_t>(got);
    }
    return {};
  }

  // Brings up the contents of a folder that wraps the snapshot, as `tar -c ID` makes.
  Result<> hoist() const {
    if (::faccessat(target_, kManifestName, F_OK, 0) == 0) return {};
    ITRACE_TRY(top, list_folder(target_));
    const char* wrapper = ".wrapper";
    if (top.size() != 1 ||
        ::faccessat(target_, (top[0] + "/" + kManifestName).c_str(), F_OK, 0) != 0) {
      return fail(EBADMSG, "the archive is not a snapshot: it holds no manifest.json",
                  "make the file with `itracectl get`");
    }
    if (::renameat(target_, top[0].c_str(), target_, wrapper) != 0) {
      return fail_errno(errno, "unpacking");
    }
    ITRACE_TRY(inner, open_at(target_, wrapper, O_RDONLY | O_DIRECTORY));
    ITRACE_TRY(names, list_folder(inner.get()));
    for (const std::string& name : names) {
      if (::renameat(inner.get(), name.c_str(), target_, name.c_str()) != 0) {
        return fail_errno(errno, "unpacking");
      }
    }
    return remove_tree(target_, wrapper);
  }

  archive* const tar_;
  const int target_;
  const ExtractLimits limits_;
  std::size_t entries_ = 0;
  std::uint64_t bytes_ = 0;
  std::vector<std::uint8_t> block_ = std::vector<std::uint8_t>(kBlockSize);
};

// The decompressor, as a reader of its own. Chaining it to the tar reader by hand lets us read on
// past the tar's end to zstd's checksum, and bound what a header may make libarchive skip.
class Decompressor {
 public:
  explicit Decompressor(const ExtractLimits& limits)
      : allowed_(limits.max_bytes + std::min<std::uint64_t>(limits.max_entries, kGiB) * 2 * kKiB +
                 kMiB) {
    ::archive_read_support_filter_zstd(get());
    ::archive_read_support_format_raw(get());
  }

  archive* get() const { return raw_.get(); }

  static la_ssize_t pull(archive* tar, void* context, const void** data) {
    auto& self = *static_cast<Decompressor*>(context);
    *data = self.block_.data();
    const la_ssize_t got = self.next();
    if (got < 0) {
      const char* why = ::archive_error_string(self.get());
      ::archive_set_error(tar, EBADMSG, "%s", why != nullptr ? why : "unreadable");
    }
    return got;
  }

  Result<> finish() {
    la_ssize_t got = 0;
    while ((got = next()) > 0) {
    }
    if (got < 0) return damaged(get());
    return {};
  }

 private:
  la_ssize_t next() {
    if (ended_) return 0;
    const la_ssize_t got = ::archive_read_data(get(), block_.data(), block_.size());
    ended_ = got == 0;
    if (got <= 0) return got;
    produced_ += static_cast<std::uint64_t>(got);
    if (produced_ <= allowed_) return got;
    ::archive_set_error(get(), EFBIG, "it unpacks to more than the limit");
    return -1;
  }

  Archive raw_{::archive_read_new(), ::archive_read_free};
  std::vector<std::uint8_t> block_ = std::vector<std::uint8_t>(kBlockSize);
  const std::uint64_t allowed_;
  std::uint64_t produced_ = 0;
  bool ended_ = false;
};

Result<> unpack(Decompressor& source, int opened, int target, const ExtractLimits& limits) {
  archive_entry* whole = nullptr;
  if (opened != ARCHIVE_OK || ::archive_read_next_header(source.get(), &whole) != ARCHIVE_OK) {
    return damaged(source.get());
  }
  const Archive tar{::archive_read_new(), ::archive_read_free};
  ::archive_read_support_format_tar(tar.get());
  if (::archive_read_open(tar.get(), &source, nullptr, &Decompressor::pull, nullptr) !=
      ARCHIVE_OK) {
    return damaged(tar.get());
  }
  ITRACE_CHECK((Extractor{tar.get(), target, limits}.run()));
  return source.finish();
}

Result<> unpack_or_clear(Decompressor& source, int opened, int target,
                         const ExtractLimits& limits) {
  ITRACE_TRY(before, list_folder(target));
  if (!before.empty()) return fail(ENOTEMPTY, "the folder to unpack into is not empty");
  auto result = unpack(source, opened, target, limits);
  if (result) return result;
  for (const std::string& name :
       list_folder(target, SIZE_MAX).value_or(std::vector<std::string>{})) {
    (void)remove_tree(target, name);  // The first failure is the one to report.
  }
  return result;
}

}  // namespace

bool looks_like_archive(Bytes start) { return text_of(start).starts_with("\x28\xB5\x2F\xFD"); }

Result<> extract_archive(int fd, int target, const ExtractLimits& limits) {
  Decompressor source{limits};
  const int opened = ::archive_read_open_fd(source.get(), fd, kBlockSize);
  return unpack_or_clear(source, opened, target, limits);
}

Result<> extract_archive(Bytes archive, int target, const ExtractLimits& limits) {
  Decompressor source{limits};
  const int opened = ::archive_read_open_memory(source.get(), archive.data(), archive.size());
  return unpack_or_clear(source, opened, target, limits);
}

}  // namespace itrace
