#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <zstd.h>

#include <algorithm>
#include <vector>

#include "lib/base/folder.h"
#include "lib/base/text.h"
#include "lib/snapshot/archive.h"
#include "lib/snapshot/manifest.h"

namespace itrace {
namespace {

constexpr std::size_t kReadSize = 256 * kKiB;
constexpr off_t kUnknownSize = -1;

class Writer final : public ArchiveStream {
 public:
  Writer(Open open_file, std::vector<FolderEntry> entries, std::string summary)
      : open_(std::move(open_file)), entries_(std::move(entries)), summary_(std::move(summary)) {}
  ~Writer() override {
    // Otherwise closing would pad the unfinished entry, which may be gigabytes, with zeros.
    abandoned_ = true;
  }

  Result<> start() {
    archive* tar = tar_.get();
    if (tar == nullptr || !zstd_) return fail_errno(ENOMEM, "making the archive");
    // libarchive's own zstd filter writes no checksum, and a flipped bit would pass unnoticed.
    ::ZSTD_CCtx_setParameter(zstd_.get(), ZSTD_c_checksumFlag, 1);
    // GNU's format stores names as bytes, so the result does not depend on the locale.
    ITRACE_CHECK(check(::archive_write_set_format_gnutar(tar)));
    ITRACE_CHECK(check(::archive_write_set_bytes_per_block(tar, 0)));
    return check(::archive_write_open(tar, this, nullptr, &Writer::collect, nullptr));
  }

  Result<std::size_t> read(MutableBytes buffer) override {
    std::size_t filled = 0;
    while (filled < buffer.size() && !(finished_ && taken_ == output_.size())) {
      if (taken_ == output_.size()) {
        output_.clear();
        taken_ = 0;
        ITRACE_CHECK(step());
        continue;
      }
      const std::size_t count = std::min(buffer.size() - filled, output_.size() - taken_);
      std::memcpy(buffer.data() + filled, output_.data() + taken_, count);
      filled += count;
      taken_ += count;
    }
    return filled;
  }

 private:
  static la_ssize_t collect(archive* /*tar*/, void* context, const void* data, std::size_t size) {
    auto& self = *static_cast<Writer*>(context);
    if (self.abandoned_ || !self.compress({data, size, 0}, ZSTD_e_continue)) return -1;
    return static_cast<la_ssize_t>(size);
  }

  bool compress(ZSTD_inBuffer input, ZSTD_EndDirective directive) {
    while (true) {
      ZSTD_outBuffer out{packed_.data(), packed_.size(), 0};
      const std::size_t left = ::ZSTD_compressStream2(zstd_.get(), &out, &input, directive);
      if (::ZSTD_isError(left) != 0) return false;
      output_.append(packed_.data(), out.pos);
      if (directive == ZSTD_e_end ? left == 0 : input.pos == input.size) return true;
    }
  }

  Result<> check(la_ssize_t status) const {
    if (status >= ARCHIVE_OK) return {};
    const char* why = ::archive_error_string(tar_.get());
    return fail(EIO, fmt::format("making the archive: {}", printable(why != nullptr ? why : "")));
  }

  // Feeds the compressor one header or one block.
  Result<> step() {
    if (remaining_ > 0) return copy_block();
    if (next_ < entries_.size()) return begin_entry(entries_[next_++]);
    finished_ = true;
    if (!summary_.empty()) {
      ITRACE_CHECK(write_header(kSummaryName, false, summary_.size()));
      ITRACE_CHECK(check(::archive_write_data(tar_.get(), summary_.data(), summary_.size())));
    }
    ITRACE_CHECK(check(::archive_write_close(tar_.get())));
    if (!compress({nullptr, 0, 0}, ZSTD_e_end)) return fail(EIO, "compressing the archive failed");
    return {};
  }

  Result<> begin_entry(const FolderEntry& entry) {
    const bool folder = S_ISDIR(entry.status.st_mode);
    if (!folder) {
      ITRACE_TRY(file, open_(entry.path));
      file_ = std::move(file);
      struct stat status = entry.status;
      if (status.st_size == kUnknownSize && ::fstat(file_.get(), &status) != 0)
        return fail_errno(errno, "reading " + printable(entry.path));
      remaining_ = static_cast<std::uint64_t>(status.st_size);
    }
    return write_header(entry.path, folder, remaining_);
  }

  Result<> write_header(const std::string& path, bool folder, std::uint64_t size) {
    // Owners and times are left out: they differ between copies of one snapshot.
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header{::archive_entry_new(),
                                                                          ::archive_entry_free};
    ::archive_entry_set_pathname(header.get(), path.c_str());
    ::archive_entry_set_mode(header.get(), folder ? S_IFDIR | 0750 : S_IFREG | 0640);
    ::archive_entry_set_size(header.get(), static_cast<la_int64_t>(size));
    ::archive_entry_set_mtime(header.get(), kFixedTime, 0);
    return check(::archive_write_header(tar_.get(), header.get()));
  }

  Result<> copy_block() {
    const std::string& path = entries_[next_ - 1].path;
    const ssize_t got =
        ::read(file_.get(), block_.data(), std::min<std::uint64_t>(block_.size(), remaining_));
    const int cause = errno;
    if (got < 0 && cause == EINTR) return {};
    if (got < 0) return fail_errno(cause, "reading " + printable(path));
    if (got == 0) return fail(EIO, printable(path) + " shrank while it was read");
    remaining_ -= static_cast<std::uint64_t>(got);
    return check(::archive_write_data(tar_.get(), block_.data(), static_cast<std::size_t>(got)));
  }

  // 2000-01-01. GNU tar warns about a time of zero.
  static constexpr std::time_t kFixedTime = 946684800;

  const Open open_;
  const std::vector<FolderEntry> entries_;
  const std::string summary_;
  std::size_t next_ = 0;
  UniqueFd file_;
  std::uint64_t remaining_ = 0;
  std::vector<char> block_ = std::vector<char>(kReadSize);
  std::vector<char> packed_ = std::vector<char>(::ZSTD_CStreamOutSize());
  std::unique_ptr<ZSTD_CCtx, std::size_t (*)(ZSTD_CCtx*)> zstd_{::ZSTD_createCCtx(),
                                                                ::ZSTD_freeCCtx};
  std::string output_;
  std::size_t taken_ = 0;
  bool finished_ = false;
  bool abandoned_ = false;
  // Last, since freeing it calls collect().
  std::unique_ptr<archive, int (*)(archive*)> tar_{::archive_write_new(), ::archive_write_free};
};

Result<std::unique_ptr<ArchiveStream>> start_writer(std::vector<FolderEntry> entries,
                                                    ArchiveStream::Open open_file,
                                                    std::string summary) {
  // The manifest goes first, so that `tar -xO` finds it without reading the rest.
  std::stable_partition(entries.begin(), entries.end(),
                        [](const FolderEntry& entry) { return entry.path == kManifestName; });
  // perf adds links of its own to a build-id cache that it is pointed at.
  std::erase_if(entries, [&](const FolderEntry& entry) {
    return (!S_ISDIR(entry.status.st_mode) && !S_ISREG(entry.status.st_mode)) ||
           (entry.path == kSummaryName && !summary.empty());
  });
  auto writer =
      std::make_unique<Writer>(std::move(open_file), std::move(entries), std::move(summary));
  ITRACE_CHECK(writer->start());
  return writer;
}

}  // namespace

Result<std::unique_ptr<ArchiveStream>> ArchiveStream::open(int dir, std::string summary) {
  ITRACE_TRY(entries, walk_folder(dir));
  return start_writer(std::move(entries), std::bind_front(open_regular, dir), std::move(summary));
}

Result<std::unique_ptr<ArchiveStream>> ArchiveStream::open(const std::vector<std::string>& names,
                                                           Open open_file, std::string summary) {
  std::vector<FolderEntry> entries;
  for (const std::string& name : names) {
    struct stat& status = entries.emplace_back(FolderEntry{name}).status;
    status.st_mode = S_IFREG;
    status.st_size = kUnknownSize;
  }
  return start_writer(std::move(entries), std::move(open_file), std::move(summary));
}

Result<> ArchiveStream::drain(const std::function<Result<>(Bytes)>& write) {
  std::vector<std::uint8_t> buffer(kReadSize);
  for (;;) {
    ITRACE_TRY(count, read(buffer));
    ITRACE_CHECK(write(Bytes{buffer}.first(count)));
    if (count < buffer.size()) return {};
  }
}

}  // namespace itrace
