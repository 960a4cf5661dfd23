// The keys of a fleet's snapshots. docs/object-storage.md describes them.
//
// S3 lists only upwards, and tells nothing but keys, a thousand at a time. So the digits of a
// snapshot's time are inverted, which puts the newest first, and what `list` shows is in the key.
#pragma once

#include <optional>
#include <string>

#include "itrace/v1/snapshot.pb.h"

namespace itrace::bucket {

inline constexpr std::string_view kIndex = "index/";

// The id, which two machines can choose alike, and the start of the boot's.
std::string fleet_id_of(const v1::Snapshot& snapshot);

// What the keys of all summaries begin with whose fleet ids begin so.
std::string index_start(std::string_view id);
std::string index_key(const v1::Snapshot& snapshot, std::size_t longest);
std::string archive_key(const std::string& fleet_id);
std::string code_key(const std::string& sha256);

struct Listed {
  std::string key;
  std::string fleet_id;
  // Its id, time, host, and the main fields of its trigger and analysis.
  v1::Snapshot facts;
  // If not, they did not fit, and it has only the first two.
  bool whole = false;
};
// Null for a key that is not one of ours.
std::optional<Listed> parse_index_key(const std::string& key);

}  // namespace itrace::bucket
