#include "daemon/history/segments.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <zstd.h>

#include <algorithm>

#include "lib/base/folder.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::uint32_t kMagic = 0x3168'7469;  // "ith1"
constexpr std::int64_t kLongestSegmentNs = 60'000'000'000;
constexpr std::uint64_t kLargestSegment = 8 * kMiB;
constexpr std::uint64_t kLargestPart = 128 * kMiB;

struct Header {
  std::uint32_t magic = kMagic;
  std::uint32_t size = 0;  // Of the frame.
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
};

// Up to the first that is torn.
std::vector<std::pair<Header, Bytes>> frames_in(Bytes rest) {
  std::vector<std::pair<Header, Bytes>> frames;
  while (rest.size() >= sizeof(Header)) {
    const auto header = load<Header>(rest, 0);
    if (header.magic != kMagic || header.size > rest.size() - sizeof header) break;
    frames.emplace_back(header, rest.subspan(sizeof header, header.size));
    rest = rest.subspan(sizeof header + header.size);
  }
  return frames;
}

Result<std::string> pack(const v1::History::Part& part) {
  const std::string plain = part.SerializeAsString();
  const std::unique_ptr<ZSTD_CCtx, decltype(&::ZSTD_freeCCtx)> context{::ZSTD_createCCtx(),
                                                                       &::ZSTD_freeCCtx};
  ::ZSTD_CCtx_setParameter(context.get(), ZSTD_c_checksumFlag, 1);
  std::string frame(::ZSTD_compressBound(plain.size()), '\0');
  const std::size_t size =
      ::ZSTD_compress2(context.get(), frame.data(), frame.size(), plain.data(), plain.size());
  if (::ZSTD_isError(size) != 0) return fail(EIO, "compressing the history failed");
  const Header header{kMagic, static_cast<std::uint32_t>(size),
                      static_cast<std::int64_t>(part.start_ns()) + part.wall_offset_ns(),
                      static_cast<std::int64_t>(part.end_ns()) + part.wall_offset_ns()};
  return std::string{text_of(object_bytes(header))}.append(frame, 0, size);
}

bool unpack(Bytes frame, v1::History::Part& part) {
  const std::uint64_t size = ::ZSTD_getFrameContentSize(frame.data(), frame.size());
  if (size > kLargestPart) return false;
  std::string plain(size, '\0');
  return ::ZSTD_decompress(plain.data(), plain.size(), frame.data(), frame.size()) == size &&
         part.ParseFromString(plain);
}

}  // namespace

std::string Segments::path_of(std::int64_t start_ns) const {
  return fmt::format("{}/{:019}", folder_, start_ns);
}

void Segments::open() {
  const auto folder = open_file(folder_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  if (!folder) return;
  for (const std::string& name : list_folder(folder->get()).value_or(std::vector<std::string>{})) {
    const auto start = parse_number<std::int64_t>(name);
    struct stat status {};
    if (!start || ::fstatat(folder->get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0)
      continue;
    const auto bytes = static_cast<std::uint64_t>(status.st_size);
    // What is there is kept even on a full disk: it may tell why the machine went down.
    Segment segment{{*start, (status.st_mtim.tv_sec + 1) * 1'000'000'000, bytes}, {}};
    if (const auto room = store_.reserve_spare(round_up(bytes, kPageSize)))
      segment.room.emplace_back(*room)->wrote(round_up(bytes, kPageSize));
    const std::scoped_lock lock{mutex_};
    segments_.push_back(std::move(segment));
  }
}

bool Segments::drop_oldest() {
  if (segments_.empty()) return false;
  ::unlink(path_of(segments_.front().extent.start_ns).c_str());
  if (segments_.size() == 1) file_.reset();
  const std::scoped_lock lock{mutex_};
  segments_.pop_front();
  return true;
}

void Segments::expire(std::int64_t before_ns) {
  while (!segments_.empty() && (segments_.front().extent.end_ns < before_ns ||
                                extent().bytes > store_.max_size() / kShareOfStore))
    drop_oldest();
}

Result<std::shared_ptr<CodeReservation>> Segments::reserve(std::uint64_t bytes) {
  const std::uint64_t share = store_.max_size() / kShareOfStore;
  if (bytes > share)
    return fail(ENOSPC, "a tenth of the store is too little for it",
                "raise max_size under [store]");
  while (extent().bytes + bytes > share && drop_oldest()) {
  }
  auto room = store_.reserve_spare(bytes);
  // Where the store is full, the history keeps the size that it has. Where giving up a file has
  // not helped, others have taken the disk, and giving up more would only lose the past as well.
  if (!room && std::exchange(had_room_, false) && drop_oldest()) room = store_.reserve_spare(bytes);
  had_room_ = room.has_value();
  return room;
}

Result<> Segments::begin(std::int64_t start_ns) {
  ::mkdir(folder_.c_str(), 0700);
  ITRACE_TRY(folder, open_file(folder_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  ITRACE_TRY(file, open_file(path_of(start_ns), O_WRONLY | O_CREAT | O_EXCL, 0600));
  ::fsync(folder.get());
  file_ = std::move(file);
  const std::scoped_lock lock{mutex_};
  segments_.push_back({{start_ns, start_ns, 0}, {}});
  return {};
}

Result<> Segments::append(const v1::History::Part& part) {
  ITRACE_TRY(record, pack(part));
  const auto header = load<Header>(bytes_of(record), 0);
  if (struct stat status{};
      file_ && (::fstat(file_.get(), &status) != 0 || status.st_nlink == 0 ||
                segments_.back().extent.bytes > kLargestSegment ||
                header.start_ns - segments_.back().extent.start_ns > kLongestSegmentNs))
    file_.reset();
  const std::uint64_t bytes = record.size() + (file_ ? 0 : kPageSize);
  ITRACE_TRY(room, reserve(bytes));
  if (!file_) ITRACE_CHECK(begin(header.start_ns));
  Result<> written = write_all(file_.get(), bytes_of(record));
  if (written && ::fdatasync(file_.get()) != 0)
    written = fail_errno(errno, "writing it to the disk");
  if (!written) file_.reset();
  room->wrote(bytes);
  const std::scoped_lock lock{mutex_};
  Segment& segment = segments_.back();
  segment.extent.end_ns = std::max(segment.extent.end_ns, header.end_ns);
  segment.extent.bytes += record.size();
  segment.room.push_back(std::move(room));
  return written;
}

Segments::Extent Segments::extent() const {
  const std::scoped_lock lock{mutex_};
  if (segments_.empty()) return {};
  Extent all{segments_.front().extent.start_ns, segments_.back().extent.end_ns, 0};
  for (const Segment& segment : segments_) all.bytes += segment.extent.bytes;
  return all;
}

void Segments::read(std::int64_t from_ns, std::int64_t to_ns,
                    const std::function<bool(v1::History::Part&)>& go_on) const {
  std::vector<std::int64_t> starts;
  {
    const std::scoped_lock lock{mutex_};
    for (const Segment& segment : segments_) {
      if (segment.extent.start_ns <= to_ns && segment.extent.end_ns >= from_ns)
        starts.push_back(segment.extent.start_ns);
    }
  }
  for (auto start = starts.rbegin(); start != starts.rend(); ++start) {
    const std::string content =
        read_file(path_of(*start), kLargestSegment + kLargestPart).value_or("");
    const auto frames = frames_in(bytes_of(content));
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      v1::History::Part part;
      if (frame->first.start_ns <= to_ns && frame->first.end_ns >= from_ns &&
          unpack(frame->second, part) && !go_on(part))
        return;
    }
  }
}

}  // namespace itrace
