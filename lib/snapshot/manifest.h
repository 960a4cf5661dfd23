// A snapshot's manifest.json, and protobuf's JSON as the whole project prints it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "lib/base/error.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace itrace {

namespace v1 {
class Snapshot;
}  // namespace v1

inline constexpr std::uint32_t kFormatVersion = 1;
inline constexpr std::size_t kMaxManifestBytes = std::size_t{64} << 20;

// Names inside a snapshot's folder.
inline constexpr const char* kManifestName = "manifest.json";
inline constexpr const char* kDetailsName = "details.pb";
inline constexpr const char* kHistoryName = "history.pb";
inline constexpr const char* kRedactedName = "redacted.pb";
inline constexpr const char* kSummaryName = "summary.json";
inline constexpr const char* kPerfDataName = "perf.data";
inline constexpr const char* kBuildIdFolder = "buildid";

// The source of the coverage that says which time `history.pb` is for.
inline constexpr const char* kHistorySource = "history";

enum class JsonStyle { kIndented, kOneLine };

// With the .proto field names, zeros and empty lists included, and a final newline. String fields
// must hold valid UTF-8.
std::string to_json(const google::protobuf::Message& message,
                    JsonStyle style = JsonStyle::kIndented);

// The text of manifest.json. It leaves out the fields that the API fills in, so it is the same
// wherever the folder is, and whether or not it is pinned. EFBIG past kMaxManifestBytes.
Result<std::string> manifest_text(const v1::Snapshot& manifest);

// Ignores unknown fields. ENOTSUP for a newer format; EBADMSG for anything else that is wrong,
// including a `code.file` that points outside the folder.
Result<> parse_manifest(std::string_view text, v1::Snapshot& manifest);

// Parses the manifest of the snapshot whose folder is open as `dir`.
Result<> read_manifest(int dir, v1::Snapshot& manifest);

// Clears the lists that grow with the machine: coverage, losses, processes, code and missing code.
void summarize(v1::Snapshot& manifest);
// Shortens the longest of those lists until the message has at most so many bytes, and counts what
// it leaves off. The processes that matter most come first.
void abridge(v1::Snapshot& manifest, std::size_t bytes);

}  // namespace itrace
