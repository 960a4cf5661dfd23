// The digest of each version of a file that has been read, kept across restarts so that nothing is
// read twice. Losing it costs only time.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "daemon/code/wire.h"
#include "lib/base/fd.h"

namespace itrace {
class CodeShelf;
}  // namespace itrace

namespace itrace::code {

// For one thread.
class Ledger {
 public:
  static constexpr std::size_t kMaxEntries = 16384;

  // `shelf` must outlive it.
  Ledger(std::string path, const CodeShelf& shelf);

  // In hex.
  std::optional<std::string> find(const VersionKey& key) const;
  void add(const VersionKey& key, const Digest& digest);

 private:
  struct Line {
    VersionKey key{};
    Digest digest{};
  };

  // Drops what is no longer on the shelf, and half of the rest if that is not enough.
  void rewrite();

  const std::string path_;
  const CodeShelf& shelf_;
  std::map<VersionKey, Digest> digests_;
  UniqueFd file_;
  std::size_t lines_ = 0;
};

}  // namespace itrace::code
