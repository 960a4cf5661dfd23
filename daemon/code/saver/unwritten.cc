#include "daemon/code/saver/unwritten.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <set>

#include "lib/base/fd.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::code {
namespace {

constexpr std::size_t kMostBytes = 64 * kKiB;
constexpr std::size_t kMostLooks = 4096;

// The start of glibc's FILE, which is part of its ABI.
struct Stream {
  std::uint32_t flags;
  std::uint64_t read, read_end, read_base, write_base, write, write_end, buffer, buffer_end;
  std::uint64_t save_base, backup_base, save_end, markers, next;
  std::int32_t descriptor;
};
static_assert(offsetof(Stream, descriptor) == offsetof(FILE, _fileno));

std::string read_memory(int memory, std::uint64_t start, std::uint64_t end) {
  std::string bytes(end - start <= kMostBytes ? end - start : 0, '\0');
  const ssize_t got = ::pread(memory, bytes.data(), bytes.size(), static_cast<off_t>(start));
  bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  return bytes;
}

// The list of all streams begins there.
std::string data_of_libc(std::int32_t tid, int memory) {
  const std::string maps = read_file(fmt::format("/proc/{}/maps", tid), 16 * kMiB).value_or("");
  for (std::string_view line : split(maps, '\n')) {
    if (line.find("/libc.so.6") == std::string_view::npos) continue;
    const auto start = parse_number<std::uint64_t>(take(line, '-'), 16);
    const auto end = parse_number<std::uint64_t>(take(line, ' '), 16);
    if (start && end && line.starts_with("rw")) return read_memory(memory, *start, *end);
  }
  return {};
}

}  // namespace

std::string unwritten_bytes(std::int32_t tid, std::string_view name) {
  constexpr std::uint32_t kMagic = 0xfbad;
  const auto memory = open_file(fmt::format("/proc/{}/mem", tid), O_RDONLY);
  if (!memory) return {};
  const std::string data = data_of_libc(tid, memory->get());
  std::set<std::uint64_t> seen;
  for (std::size_t at = 0; at < data.size(); at += 8) {
    for (auto address = load<std::uint64_t>(bytes_of(data), at);
         seen.size() < kMostLooks && seen.insert(address).second;) {
      const auto stream =
          load<Stream>(bytes_of(read_memory(memory->get(), address, address + sizeof(Stream))), 0);
      if (stream.flags >> 16 != kMagic) break;
      std::error_code closed;
      const auto path = std::filesystem::read_symlink(
          fmt::format("/proc/{}/fd/{}", tid, stream.descriptor), closed);
      // A full buffer may be in the file already.
      if (path.filename() == name && stream.write != stream.buffer_end)
        return read_memory(memory->get(), stream.write_base, stream.write);
      address = stream.next;
    }
  }
  return {};
}

}  // namespace itrace::code
