#include "lib/bucket/keys.h"

#include <absl/strings/escaping.h>
#include <fmt/core.h>
#include <google/protobuf/util/field_mask_util.h>

#include <algorithm>

#include "lib/base/text.h"

namespace itrace::bucket {
namespace {

using google::protobuf::util::FieldMaskUtil;

constexpr std::size_t kTimeLength = 15;  // "20260131-142530"
constexpr std::size_t kBootLength = 8;
// Stores that keep objects as files take at most 255 bytes between two slashes.
constexpr std::size_t kLongestPiece = 200;
// It is in neither an id nor base64url.
constexpr char kSeparator = '~';

// It undoes itself.
std::string inverted(std::string_view id) {
  std::string text{id};
  for (char& each : std::span{text}.first(std::min(text.size(), kTimeLength))) {
    if (each >= '0' && each <= '9') each = static_cast<char>('9' - (each - '0'));
  }
  return text;
}

std::string key_with(const char* fields, const v1::Snapshot& snapshot) {
  google::protobuf::FieldMask mask;
  FieldMaskUtil::FromString(fields, &mask);
  v1::Snapshot facts = snapshot;
  FieldMaskUtil::TrimMessage(mask, &facts);
  const std::string text = absl::WebSafeBase64Escape(facts.SerializeAsString());
  std::vector<std::string> pieces;
  for (std::size_t at = 0; at < text.size(); at += kLongestPiece)
    pieces.push_back(text.substr(at, kLongestPiece));
  return index_start(fleet_id_of(snapshot)) + kSeparator + join(pieces, "/");
}

}  // namespace

std::string fleet_id_of(const v1::Snapshot& snapshot) {
  std::string boot = snapshot.host().boot_id();
  std::erase_if(boot, [](unsigned char each) { return std::isxdigit(each) == 0; });
  boot.resize(kBootLength, '0');
  return snapshot.id() + "-" + boot;
}

std::string index_start(std::string_view id) { return std::string{kIndex} + inverted(id); }

std::string index_key(const v1::Snapshot& snapshot, std::size_t longest) {
  const std::string key = key_with(
      "time,redacted,host.hostname,analysis.signature,analysis.site,analysis.build_id,trigger.kind,"
      "trigger.reason,trigger.pid,trigger.tid,trigger.uid,trigger.signal_name,trigger.comm,"
      "trigger.exe,trigger.cgroup,trigger.pod,trigger.namespace,trigger.container,trigger.image",
      snapshot);
  return key.size() <= longest ? key : key_with("time", snapshot);
}

std::string archive_key(const std::string& fleet_id) {
  return fmt::format("snapshots/{}.itrace", fleet_id);
}

std::string code_key(const std::string& sha256) { return fmt::format("code/{}.zst", sha256); }

std::optional<Listed> parse_index_key(const std::string& key) {
  if (!key.starts_with(kIndex)) return std::nullopt;
  std::string_view rest = std::string_view{key}.substr(kIndex.size());
  Listed listed{key, inverted(take(rest, kSeparator)), {}};
  std::string text{rest};
  std::erase(text, '/');
  std::string facts;
  if (listed.fleet_id.size() <= kBootLength + 1 || listed.fleet_id.find('/') != std::string::npos ||
      printable(listed.fleet_id) != listed.fleet_id || !absl::WebSafeBase64Unescape(text, &facts) ||
      !listed.facts.ParseFromString(facts) || !listed.facts.has_time())
    return std::nullopt;
  listed.facts.set_id(listed.fleet_id.substr(0, listed.fleet_id.size() - kBootLength - 1));
  listed.whole = listed.facts.has_trigger();
  return listed;
}

}  // namespace itrace::bucket
