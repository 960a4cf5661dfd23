// What the daemon and itraced-saver say to each other, over a SOCK_SEQPACKET socket.
//
// The daemon sends one Order and waits for its Answer. Every order is a short piece of work, so a
// late answer means a hung file system. The daemon decides everything; the saver only acts.
#pragma once

#include <array>
#include <climits>
#include <cstdint>
#include <string>
#include <string_view>

#include "daemon/code/code_cache.h"
#include "lib/base/bytes.h"

namespace itrace::code {

inline constexpr int kSaverSocket = 3;
inline constexpr std::uint32_t kWireVersion = 3;

inline constexpr std::size_t kMaxSlots = 64;  // Files that the saver may hold open.
inline constexpr std::size_t kMaxAncestors = 8;
inline constexpr std::size_t kMaxSegments = 16;
inline constexpr std::size_t kMaxBuildId = 20;
inline constexpr std::size_t kMaxStats = 32;
inline constexpr std::size_t kStepBytes = std::size_t{1} << 20;

using Digest = std::array<std::uint8_t, 32>;      // SHA-256 of the content.
using VersionKey = std::array<std::uint8_t, 16>;  // Names one version of a file without reading it.

// What stat says about a file. While it stays the same, so does the content.
struct Stamp {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;
  std::int64_t changed_ns = 0;

  bool operator==(const Stamp&) const = default;
};

enum class Kind : std::uint32_t { kElf, kVdso, kKernelSymbols, kJitMap };

enum class Verb : std::uint32_t {
  kStat,   // Stamp each of the NUL-separated paths in `text`.
  kOpen,   // Find and verify a file, and keep it in `slot`.
  kLoad,   // Read more of a file whose size shows only at its end.
  kHash,   // Hash more of it.
  kCopy,   // Hash and copy more of it, to the file named `text`.
  kClose,  // Let go of it.
};

struct Order {
  std::uint32_t version = kWireVersion;
  Verb verb = Verb::kStat;
  Kind kind = Kind::kElf;
  std::uint32_t slot = 0;
  // For kOpen: a MappedFile, with its path in `text`.
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::uint64_t generation = 0;
  std::int64_t mapped_at_ns = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::uint64_t offset = 0;
  std::int32_t pid = 0;
  std::int32_t held = -1;
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  std::array<std::int32_t, kMaxAncestors> ancestors{};
  Stamp known;  // The version that the daemon has, if any.
  std::array<char, PATH_MAX> text{};
};

enum class Outcome : std::uint32_t {
  kMore,       // Repeat the order.
  kDone,       // After kOpen, the slot is in use.
  kUnchanged,  // The file is the known version.
  kGone,       // It was not found.
  kUnusable,   // This version of it can never be saved.
  kFailed,     // Any other failure. These last three free the slot.
};

struct Answer {
  Outcome outcome = Outcome::kFailed;
  std::uint32_t owner = 0;
  bool local = false;    // On a file system that is slow at worst, and never hangs.
  bool by_name = false;  // The path leads to this file in our own root too.
  std::uint8_t build_id_size = 0;
  std::uint8_t segment_count = 0;
  std::array<std::uint8_t, kMaxBuildId> build_id{};
  std::uint64_t build_id_offset = 0;
  std::uint64_t text_address = 0;
  std::uint64_t size = 0;
  Stamp stamp;
  VersionKey key{};
  Digest digest{};
  std::array<Segment, kMaxSegments> segments{};
  std::array<Stamp, kMaxStats> stamps{};
  std::array<char, 256> problem{};
};

template <std::size_t Size>
void set_text(std::array<char, Size>& field, std::string_view text) {
  field.at(text.copy(field.data(), Size - 1)) = '\0';
}

template <std::size_t Size>
std::string text_in(const std::array<char, Size>& field) {
  return std::string{load_string(object_bytes(field), 0)};
}

}  // namespace itrace::code
