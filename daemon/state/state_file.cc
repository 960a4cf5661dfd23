#include "daemon/state/state_file.h"

#include <sys/mman.h>

#include <atomic>

#include "lib/base/units.h"

namespace itrace {
namespace {

constexpr std::uint64_t kMagic = 0x4554415453525449;  // "ITRSTATE"
constexpr std::uint64_t kLayoutVersion = 1;
constexpr std::uint64_t kRecorderCapacity = 32 * kMiB;
constexpr std::uint64_t kJournalCapacity = 256 * kMiB;
constexpr std::size_t kWriteChunk = 64 * kKiB;

void frame(std::string_view entry, std::string& out) {
  out += text_of(object_bytes(static_cast<std::uint32_t>(entry.size())));
  out += entry;
}

}  // namespace

Result<> Ledger::read(const std::function<void(std::string_view)>& visit) const {
  if (size() == 0) return {};
  if (size() > capacity_) return fail(EPROTO, "the state file is damaged");
  ITRACE_TRY(mapping,
             Mapping::create(fd_, size(), PROT_READ, MAP_SHARED, offset_ + area() * capacity_));
  for (Bytes rest = mapping.bytes(); !rest.empty();) {
    const std::size_t length = load<std::uint32_t>(rest, 0);
    if (sizeof(std::uint32_t) + length > rest.size()) {
      return fail(EPROTO, "the state file is damaged");
    }
    visit(text_of(rest.subspan(sizeof(std::uint32_t), length)));
    rest = rest.subspan(sizeof(std::uint32_t) + length);
  }
  return {};
}

Result<> Ledger::write(std::uint64_t area, std::uint64_t at, std::string_view bytes) const {
  if (at + bytes.size() > capacity_) return fail(ENOSPC, "the state file is full");
  return write_all_at(fd_, bytes_of(bytes), offset_ + area * capacity_ + at);
}

void Ledger::commit(std::uint64_t area, std::uint64_t size) {
  std::atomic_ref{*commit_}.store(size << 1 | area, std::memory_order_release);
}

Result<> Ledger::append(std::string_view entry) {
  std::string framed;
  frame(entry, framed);
  ITRACE_CHECK(write(area(), size(), framed));
  commit(area(), size() + framed.size());
  return {};
}

Result<> Ledger::rewrite(const std::function<void(const Add&)>& fill) {
  const std::uint64_t old_area = area();
  std::uint64_t written = 0;
  std::string pending;
  Result<> outcome;
  const auto flush = [&] {
    if (outcome) outcome = write(old_area ^ 1, written, pending);
    written += pending.size();
    pending.clear();
  };
  fill([&](std::string_view entry) {
    frame(entry, pending);
    if (pending.size() >= kWriteChunk) flush();
  });
  flush();
  commit(old_area ^ 1, outcome ? written : 0);
  ::fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(offset_ + old_area * capacity_), static_cast<off_t>(capacity_));
  return outcome;
}

struct StateFile::Header {
  std::uint64_t magic;
  std::uint64_t version;
  std::uint64_t recorder;
  std::uint64_t journal;
};

Result<StateFile> StateFile::map(UniqueFd fd) {
  ITRACE_TRY(header, Mapping::create(fd.get(), kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED));
  StateFile file;
  file.fd_ = std::move(fd);
  file.header_ = std::move(header);
  return file;
}

Result<StateFile> StateFile::create() {
  UniqueFd fd{::memfd_create("itraced-state", MFD_CLOEXEC)};
  if (!fd) return fail_errno(errno, "creating the state file");
  ITRACE_CHECK(write_all(fd.get(), object_bytes(Header{kMagic, kLayoutVersion, 0, 0})));
  return map(std::move(fd));
}

Result<StateFile> StateFile::adopt(UniqueFd fd) {
  Header header{};
  if (::pread(fd.get(), &header, sizeof header, 0) != sizeof header || header.magic != kMagic ||
      header.version != kLayoutVersion) {
    return fail(EPROTO, "the keeper's state is not in a layout that this release knows");
  }
  return map(std::move(fd));
}

StateFile::Header& StateFile::header() const {
  return *reinterpret_cast<Header*>(header_.bytes().data());
}

Ledger StateFile::recorder() const {
  return {fd(), &header().recorder, kPageSize, kRecorderCapacity};
}

Ledger StateFile::journal() const {
  return {fd(), &header().journal, kPageSize + 2 * kRecorderCapacity, kJournalCapacity};
}

}  // namespace itrace
