#include "daemon/code/saver/source.h"

#include <elf.h>
#include <fmt/core.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>

#include "daemon/code/saver/elf_facts.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"

namespace itrace::code {
namespace {

// Larger files are kept out of the page cache.
constexpr std::uint64_t kLargeFile = 8 * kMiB;
constexpr std::size_t kLoadStep = 256 * kKiB;
constexpr std::uint64_t kMaxKernelSymbols = 256 * kMiB;

MutableBytes step_buffer() {
  static std::vector<std::uint8_t> buffer(kStepBytes);
  return buffer;
}

VersionKey key_of(std::string_view text) {
  Digest digest{};
  ::EVP_Digest(text.data(), text.size(), digest.data(), nullptr, ::EVP_sha256(), nullptr);
  return load<VersionKey>(digest, 0);
}

Result<UniqueFd> memory_file(Bytes content) {
  UniqueFd file{::memfd_create("itraced-saver", MFD_CLOEXEC)};
  if (!file) return fail_errno(errno, "making a file in memory");
  ITRACE_CHECK(write_all(file.get(), content));
  return file;
}

Result<Located> own_vdso(Answer& answer) {
  const std::string maps = read_file("/proc/self/maps").value_or("");
  const std::uint64_t start = ::getauxval(AT_SYSINFO_EHDR);
  const std::string prefix = fmt::format("{:08x}-", start);
  for (std::string_view line : split(maps, '\n')) {
    if (start == 0 || !line.starts_with(prefix)) continue;
    line.remove_prefix(prefix.size());
    const auto end = parse_number<std::uint64_t>(line.substr(0, line.find(' ')), 16);
    if (!end) break;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives the address as a number.
    const Bytes image{reinterpret_cast<const std::uint8_t*>(start), *end - start};
    ITRACE_TRY(file, memory_file(image));
    answer.key = key_of(text_of(image));
    return Located{
        .file = std::move(file), .stamp = {.inode = 1, .size = image.size()}, .local = true};
  }
  return fail(ENOEXEC, "the kernel has no vdso");
}

// The symbols change only with the kernel's modules, whose use counts are no matter.
VersionKey kernel_key() {
  std::string identity = "kallsyms " + read_file("/proc/sys/kernel/random/boot_id").value_or("");
  const std::string modules = read_file("/proc/modules").value_or("");
  for (const std::string_view line : split(modules, '\n')) {
    const auto fields = split(line, ' ');
    if (fields.size() >= 6) identity += fmt::format("{} {} {}\n", fields[0], fields[1], fields[5]);
  }
  return key_of(identity);
}

// The address of _text, which is among the first symbols.
Result<std::uint64_t> text_address() {
  ITRACE_TRY(file, open_file("/proc/kallsyms", O_RDONLY));
  std::string text;
  std::array<char, 4096> chunk{};
  while (text.size() < kStepBytes) {
    const ssize_t got = ::read(file.get(), chunk.data(), chunk.size());
    if (got <= 0) break;
    text.append(chunk.data(), static_cast<std::size_t>(got));
    const auto found = text.find(" _text\n");
    if (found == std::string::npos) continue;
    const auto line = std::string_view{text}.substr(text.rfind('\n', found) + 1);
    const auto address = parse_number<std::uint64_t>(line.substr(0, line.find(' ')), 16);
    if (address.value_or(0) != 0) return *address;
    return fail(EPERM, "the kernel hides its addresses",
                "grant CAP_SYSLOG, and set kernel.kptr_restrict to 0 or 1");
  }
  return fail(ENOEXEC, "/proc/kallsyms has no symbol _text");
}

Result<Located> kernel_symbols(const Order& order, Answer& answer) {
  answer.key = kernel_key();
  Located found{.file = {}, .stamp = {.inode = load<std::uint64_t>(answer.key, 0)}, .local = true};
  if (found.stamp == order.known) return found;
  ITRACE_TRY(address, text_address());
  answer.text_address = address;
  read_build_id(bytes_of(read_file("/sys/kernel/notes").value_or("")), 0, 4, answer);
  answer.build_id_offset = 0;
  ITRACE_TRY(file, memory_file({}));
  found.file = std::move(file);
  return found;
}

Result<Located> locate(Locator& locator, const Order& order, Answer& answer) {
  if (order.kind == Kind::kVdso) return own_vdso(answer);
  if (order.kind == Kind::kKernelSymbols) return kernel_symbols(order, answer);
  return order.kind == Kind::kElf ? locator.find_mapped(order) : Locator::find_jit_map(order);
}

// For each step of a file, whether most of it is absent from the page cache. Empty if the kernel
// will not say.
std::vector<bool> cold_steps(int file, std::uint64_t size) {
  const auto mapping = Mapping::create(file, size, PROT_NONE, MAP_PRIVATE);
  struct stat status {};
  ::fstat(file, &status);
  const AsUser owner{status.st_uid, status.st_gid};  // Others are told that all of it is cached.
  std::vector<bool> cold;
  for (std::uint64_t at = 0; mapping && at < size; at += kStepBytes) {
    const std::size_t length = std::min<std::uint64_t>(kStepBytes, size - at);
    std::vector<std::uint8_t> pages(round_up(length, kPageSize) / kPageSize);
    if (::mincore(mapping->bytes().data() + at, length, pages.data()) != 0) return {};
    const auto cached =
        std::count_if(pages.begin(), pages.end(), [](int page) { return page & 1; });
    cold.push_back(2 * static_cast<std::size_t>(cached) < pages.size());
  }
  return cold;
}

bool is_named(const Order& order, const Stamp& stamp) {
  const auto root = open_file("/", O_PATH);
  if (!root) return false;
  const auto pinned = pin_path(root->get(), text_in(order.text));
  struct stat status {};
  return pinned && ::fstat(pinned->get(), &status) == 0 && stamp_of(status) == stamp;
}

}  // namespace

std::unique_ptr<Source> Source::open(Locator& locator, const Order& order, Answer& answer) {
  auto found = locate(locator, order, answer);
  if (!found) {
    answer.outcome = found.error().code == ENOENT ? Outcome::kGone : Outcome::kFailed;
    set_text(answer.problem, found.error().describe());
    return nullptr;
  }
  if (!found->file) {
    answer.outcome = Outcome::kUnchanged;
    return nullptr;
  }
  answer.stamp = found->stamp;
  answer.size = found->stamp.size;
  answer.owner = found->owner;
  answer.local = found->local;
  answer.by_name = order.kind == Kind::kElf && found->local && is_named(order, found->stamp);
  if (order.kind == Kind::kElf || order.kind == Kind::kVdso) {
    if (const auto read = read_elf_facts(found->file.get(), order.offset, answer); !read) {
      answer.outcome = read.error().code == ENOEXEC ? Outcome::kUnusable : Outcome::kFailed;
      set_text(answer.problem, read.error().describe());
      return nullptr;
    }
  }
  if (order.kind == Kind::kElf || order.kind == Kind::kJitMap) {
    // Device numbers are reused, and images may have fixed times: so the build id counts too.
    answer.key = key_of(fmt::format("{} {} {}", found->file_system,
                                    to_hex(object_bytes(found->stamp)), to_hex(answer.build_id)));
  }
  answer.outcome = Outcome::kDone;
  return std::make_unique<Source>(order.kind, std::move(*found));
}

Source::Source(Kind kind, Located found)
    : kind_(kind),
      file_(std::move(found.file)),
      stamp_(found.stamp),
      unwritten_(std::move(found.unwritten)),
      only_for_(found.only_for) {}

Result<bool> Source::load(Answer& answer) {
  if (!stream_) {
    ITRACE_TRY(stream, open_file("/proc/kallsyms", O_RDONLY));
    stream_ = std::move(stream);
  }
  const MutableBytes buffer = step_buffer();
  for (std::size_t loaded = 0; loaded < kLoadStep;) {
    const ssize_t got = ::read(stream_.get(), buffer.data(), kLoadStep);
    if (got < 0) return fail_errno(errno, "reading /proc/kallsyms");
    const auto count = static_cast<std::size_t>(got);
    ITRACE_CHECK(write_all(file_.get(), buffer.first(count)));
    loaded += count;
    stamp_.size += count;
    answer.size = stamp_.size;
    if (count == 0) return true;
  }
  if (stamp_.size > kMaxKernelSymbols) return fail(EFBIG, "/proc/kallsyms is too large");
  return false;
}

Result<Bytes> Source::read_step(MutableBytes buffer) {
  buffer = buffer.first(std::min<std::uint64_t>(buffer.size(), stamp_.size - offset_));
  // Asked before the first read, since readahead soon makes everything look cached.
  if (offset_ == 0 && stamp_.size > kLargeFile) cold_ = cold_steps(file_.get(), stamp_.size);
  const std::uint64_t written = stamp_.size - unwritten_.size();
  const std::size_t wanted =
      std::min<std::uint64_t>(buffer.size(), written - std::min(written, offset_));
  if (wanted < buffer.size())
    std::memcpy(buffer.data() + wanted, unwritten_.data() + (offset_ + wanted - written),
                buffer.size() - wanted);
  std::size_t filled = 0;
  while (filled < wanted) {
    const ssize_t got = ::pread(file_.get(), buffer.data() + filled, wanted - filled,
                                static_cast<off_t>(offset_ + filled));
    if (got < 0) return fail_errno(errno, "reading the file");
    if (got == 0) return fail(ESTALE, "the file shrank while it was copied");
    filled += static_cast<std::size_t>(got);
  }
  // The cache drops only whole folios, which may span steps. Pages that a process maps stay.
  const std::size_t step = offset_ / kStepBytes;
  if (step < cold_.size() && cold_[step]) {
    const std::uint64_t from = offset_ - (step > 0 && cold_[step - 1] ? kStepBytes : 0);
    ::posix_fadvise(file_.get(), static_cast<off_t>(from),
                    static_cast<off_t>(offset_ + filled - from), POSIX_FADV_DONTNEED);
  }
  return buffer;
}

Result<> Source::write_step(const std::string& target, Bytes bytes) {
  if (!output_) {
    ITRACE_TRY(output, open_file(target, O_WRONLY | O_CREAT | O_EXCL, 0600));
    output_ = std::move(output);
  }
  if (auto wrote = write_all(output_.get(), bytes); !wrote) {
    return fail_errno(wrote.error().code, "writing the copy");
  }
  // Keep few dirty pages, so that no snapshot's sync has to wait behind them.
  const auto offset = static_cast<off_t>(offset_);
  ::sync_file_range(output_.get(), offset, 0, SYNC_FILE_RANGE_WRITE);
  if (offset_ >= kLargeFile) {
    const off_t old = offset - static_cast<off_t>(kLargeFile);
    if (::sync_file_range(output_.get(), old, kStepBytes, SYNC_FILE_RANGE_WAIT_BEFORE) != 0 &&
        (errno == EIO || errno == ENOSPC)) {
      return fail_errno(errno, "writing the copy");
    }
    ::posix_fadvise(output_.get(), 0, old + static_cast<off_t>(kStepBytes), POSIX_FADV_DONTNEED);
  }
  return {};
}

Result<> Source::finish(Answer& answer) {
  offset_ = 0;
  output_.reset();
  if (::EVP_DigestFinal_ex(hash_.get(), answer.digest.data(), nullptr) != 1) {
    return fail(EIO, "hashing failed");
  }
  if (kind_ != Kind::kElf) return {};  // A JIT map only grows.
  std::optional<AsMountOwner> owner;
  if (only_for_) owner.emplace(only_for_->first, only_for_->second);
  struct stat status {};
  if (::fstat(file_.get(), &status) != 0) return fail_errno(errno, "examining the file");
  const Stamp now = stamp_of(status);
  if (now.size != stamp_.size || now.modified_ns != stamp_.modified_ns) {
    return fail(ESTALE, "the file was changed while it was copied");
  }
  return {};
}

Result<bool> Source::copy(const std::string& target, Answer& answer) {
  if (offset_ == 0 && ::EVP_DigestInit_ex(hash_.get(), ::EVP_sha256(), nullptr) != 1) {
    return fail(EIO, "SHA-256 is not available");
  }
  ITRACE_TRY(bytes, read_step(step_buffer()));
  if (::EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()) != 1) {
    return fail(EIO, "hashing failed");
  }
  if (!target.empty()) ITRACE_CHECK(write_step(target, bytes));
  offset_ += bytes.size();
  if (offset_ < stamp_.size) return false;
  ITRACE_CHECK(finish(answer));
  return true;
}

}  // namespace itrace::code
