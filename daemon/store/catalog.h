// What is known about each snapshot on disk, and whether it is whole.
//
// Parsing thousands of JSON manifests would take many seconds, so the folder `index` caches each
// in binary. A cached record is believed only while its manifest is unchanged. Safe on any thread.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lib/base/error.h"
#include "lib/base/match.h"

namespace itrace {

namespace v1 {
class Analysis;
class Snapshot;
}  // namespace v1

class CodeShelf;
struct StoreLayout;

struct Footprint {
  std::uint64_t own_bytes = 0;     // On disk, without the files shared with the code shelf.
  std::uint64_t shared_bytes = 0;  // Those files.
  std::uint64_t length = 0;        // The sum of all files' lengths.
};

// The little that the store keeps in memory for each snapshot.
struct Card {
  std::string service;     // At most kMaxServiceLength; longer names end in a hash.
  std::uint32_t user = 0;  // Who can have made the service up. Zero if only root can.
  std::int64_t time_ns = 0;
  Footprint footprint;
  bool whole = true;  // One that was not may still be being copied in.
  std::string
      signature{};  // NOLINT(readability-redundant-member-init): of a crash, once it is known.
};

inline constexpr std::size_t kMaxServiceLength = 160;
std::string service_key(const std::string& service);

// Whether `id` is a harmless file name: letters, digits, '-', '_' and '.', not first.
bool is_snapshot_id(const std::string& id);

class Catalog {
 public:
  struct Survey {
    Footprint footprint;
    // For each inode that it shares with the shelf: its own links, and those of all snapshots.
    std::map<std::uint64_t, std::pair<std::uint64_t, std::uint64_t>> links;

    std::vector<std::uint64_t> code() const;
    // Those that no other snapshot links.
    std::vector<std::uint64_t> last_links() const;
    // Adds another snapshot's links, as if the two were one.
    void add_links(const Survey& other);
  };

  // Both must outlive the catalog.
  Catalog(const StoreLayout& layout, const CodeShelf& shelf) : layout_(layout), shelf_(shelf) {}

  Result<Survey> survey(int folder) const;
  // Caches what has just been published.
  Card record(const std::string& id, const v1::Snapshot& manifest, const Footprint& size) const;
  void forget(const std::string& id) const;
  // False if it has none. The file is not synced, so a power cut may lose it.
  bool read_analysis(const std::string& id, v1::Analysis& analysis) const;
  Result<> write_analysis(const std::string& id, const v1::Analysis& analysis) const;

  // A damaged snapshot has a card too.
  Card card(const std::string& id) const;
  // The manifest, with `id`, `path`, `size_bytes`, `analysis`, `damaged` and `damage` filled in.
  // False if the folder has gone, or if it is not one that `match` names.
  bool describe(const std::string& id, const Card& card, v1::Snapshot& manifest,
                const Matcher& match = {}) const;

 private:
  Result<> read(const std::string& id, int folder, v1::Snapshot& manifest) const;

  const StoreLayout& layout_;
  const CodeShelf& shelf_;
};

}  // namespace itrace
