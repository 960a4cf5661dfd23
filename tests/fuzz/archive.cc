// The input is an .itrace file. Since changes to compressed bytes seldom get past zstd, any other
// input is taken for the tar inside one, and compressed first.
#include "lib/snapshot/archive.h"

#include <sys/stat.h>
#include <zstd.h>

#include <cstdlib>

#include "lib/base/folder.h"
#include "lib/base/scratch.h"
#include "lib/recording/readers/snapshot_reader.h"
#include "tests/fuzz/exercise.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kBlock = 512;
constexpr std::size_t kChecksumOffset = 148;
constexpr std::size_t kMagicOffset = 257;

// Nor would a changed tar header get past its checksum.
void fix_checksums(MutableBytes tar) {
  for (; tar.size() >= kBlock; tar = tar.subspan(kBlock)) {
    if (!text_of(tar.subspan(kMagicOffset)).starts_with("ustar")) continue;
    std::fill_n(tar.begin() + kChecksumOffset, 8, ' ');
    unsigned sum = 0;
    for (const std::uint8_t byte : tar.first(kBlock)) sum += byte;
    for (std::size_t i = 6; i-- > 0; sum /= 8) {
      tar[kChecksumOffset + i] = static_cast<std::uint8_t>('0' + sum % 8);
    }
  }
}

std::vector<std::uint8_t> as_archive(Bytes input) {
  std::vector<std::uint8_t> bytes{input.begin(), input.end()};
  if (load<std::uint32_t>(input, 0) == ZSTD_MAGICNUMBER) return bytes;
  fix_checksums(bytes);
  std::vector<std::uint8_t> packed(ZSTD_compressBound(bytes.size()));
  packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
  return packed;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto folder = ScratchFolder::create().value();
  static const auto parent = open_file(folder->path(), O_RDONLY | O_DIRECTORY).value();
  if (::mkdirat(parent.get(), "target", 0700) != 0) std::abort();
  const auto target = open_at(parent.get(), "target", O_RDONLY | O_DIRECTORY).value();

  if (extract_archive(as_archive({data, size}), target.get(), {64 * kMiB, 1000})) {
    for (const FolderEntry& entry :
         walk_folder(target.get()).value_or(std::vector<FolderEntry>{})) {
      if (!S_ISREG(entry.status.st_mode) && !S_ISDIR(entry.status.st_mode)) std::abort();
    }
    Recording recording;
    if (read_snapshot(folder->path() + "/target", recording)) exercise(recording);
  } else if (!list_folder(target.get()).value().empty()) {
    std::abort();
  }
  // Nothing may have been written beside the target.
  if (!remove_tree(parent.get(), "target") || !list_folder(parent.get()).value().empty()) {
    std::abort();
  }
  return 0;
}

}  // namespace itrace::decode
