#include "daemon/capture/capture.h"

#include <algorithm>

namespace itrace {
namespace {

// A memory file ends in the index and then its length.
using IndexLength = std::uint64_t;
// Left free before an unfinished index.
constexpr std::uint64_t kRoomForIndex = std::uint64_t{1} << 26;

}  // namespace

Result<> Capture::seal(const state::Capture& index, int fd, std::uint64_t size) {
  std::string trailer = index.SerializeAsString();
  trailer += text_of(object_bytes(IndexLength{trailer.size()}));
  const std::uint64_t start = size + (index.unfinished() ? kRoomForIndex : 0);
  ITRACE_CHECK(write_all_at(fd, bytes_of(trailer), start));
  if (::ftruncate(fd, static_cast<off_t>(start + trailer.size())) == 0) return {};
  return fail_errno(errno, "completing a copy of the rings");
}

Result<std::shared_ptr<Capture>> Capture::adopt(UniqueFd fd) {
  ITRACE_TRY(buffer, Mapping::of_file(fd.get()));
  const Bytes whole = buffer.bytes();
  const std::size_t end = whole.size() - sizeof(IndexLength);
  const auto length = load<IndexLength>(whole, end);
  state::Capture index;
  if (length == 0 || length > end ||
      !index.ParseFromArray(&whole[end - length], static_cast<int>(length))) {
    return fail(EPROTO, "a copy of the rings is damaged");
  }
  return std::make_shared<Capture>(std::move(index), std::move(buffer), std::move(fd));
}

Bytes Capture::bytes(const state::Capture::Extent& extent) const {
  const Bytes rest = buffer_.bytes().subspan(std::min(extent.offset(), buffer_.size()));
  return rest.first(std::min(extent.size(), rest.size()));
}

std::uint64_t Capture::size() const {
  std::uint64_t total = 0;
  for (const auto& ring : index_.rings()) total += ring.records().size() + ring.trace().size();
  return total;
}

void Capture::add_mentions(Mentions& mentions) const {
  for (const state::Capture::Ring& ring : index_.rings()) {
    // A ring of switches may be all that says whose a trace is.
    const GroupKind kind{ring.kind()};
    const bool ran_code =
        kind == GroupKind::kScheduler ? !index_.pt_info().empty() : kind != GroupKind::kWaits;
    itrace::add_mentions(kind, attr_from(ring.attr()), bytes(ring.records()), ran_code, mentions);
    note_mention(mentions, ring.last_pid(), ring.last_tid(), ring.opened_ns());
  }
}

}  // namespace itrace
