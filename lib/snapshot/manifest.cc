#include "lib/snapshot/manifest.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>
#include <algorithm>

#include "itrace/v1/snapshot.pb.h"
#include "lib/base/folder.h"
#include "lib/base/text.h"

namespace itrace {
namespace {

namespace json = google::protobuf::util;

std::string print(const google::protobuf::Message& message, bool indented, bool zeros) {
  json::JsonPrintOptions options;
  options.add_whitespace = indented;
  options.always_print_primitive_fields = zeros;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!json::MessageToJsonString(message, &text, options).ok()) return {};
  if (!text.ends_with('\n')) text += '\n';
  return text;
}

// Whether the text holds few enough objects and list items to parse: "{}," costs three bytes on
// disk and hundreds in memory.
bool is_modest(std::string_view text) {
  constexpr std::size_t kMaxObjects = 500000;
  constexpr std::size_t kMaxItems = 4000000;
  std::size_t objects = 0;
  std::size_t items = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\\') {
      ++at;
    } else if (text[at] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      objects += text[at] == '{' ? 1 : 0;
      items += text[at] == ',' ? 1 : 0;
    }
  }
  return objects <= kMaxObjects && items <= kMaxItems;
}

// Finds the version in text that may not parse, since a newer format may change a field's type.
std::uint32_t stated_version(std::string_view text) {
  constexpr std::string_view kKey = "\"format_version\"";
  const auto key = text.find(kKey);
  if (key == std::string_view::npos) return 0;
  const auto start = text.find_first_not_of(" \t\r\n:\"", key + kKey.size());
  if (start == std::string_view::npos) return 0;
  text.remove_prefix(start);
  return parse_number<std::uint32_t>(text.substr(0, text.find_first_not_of("0123456789")))
      .value_or(0);
}

void clear_api_fields(v1::Snapshot& manifest) {
  manifest.clear_analysis();
  manifest.clear_path();
  manifest.clear_size_bytes();
  manifest.clear_pinned();
  manifest.clear_damaged();
  manifest.clear_damage();
  manifest.clear_omitted_entries();
}

Failure malformed(std::string_view why) {
  return fail(EBADMSG, fmt::format("{} {}", kManifestName, why));
}

}  // namespace

std::string to_json(const google::protobuf::Message& message, JsonStyle style) {
  std::string text = print(message, style == JsonStyle::kIndented, true);
  return text.empty() ? "{}\n" : text;
}

Result<std::string> manifest_text(const v1::Snapshot& manifest) {
  v1::Snapshot stored = manifest;
  clear_api_fields(stored);
  std::string text = print(stored, true, false);
  if (text.empty()) return fail(EINVAL, "the manifest holds a value that JSON cannot express");
  if (text.size() > kMaxManifestBytes || !is_modest(text)) {
    return fail(EFBIG, "the manifest is too large", "narrow the snapshot with a MATCH or --last");
  }
  return text;
}

Result<> parse_manifest(std::string_view text, v1::Snapshot& manifest) {
  manifest.Clear();

  if (trim(text).empty()) return malformed("is empty");
  if (text.size() > kMaxManifestBytes || !is_modest(text)) return malformed("is too large");
  json::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const auto parsed = json::JsonStringToMessage({text.data(), text.size()}, &manifest, options);
  const std::uint32_t version = parsed.ok() ? manifest.format_version() : stated_version(text);
  if (version > kFormatVersion) {
    return fail(ENOTSUP,
                fmt::format("the snapshot has format {}, and this version reads up to format {}",
                            version, kFormatVersion),
                "upgrade itraced");
  }
  if (!parsed.ok()) {
    const std::string why{parsed.message()};
    return malformed("is not valid: " +
                     printable(why.substr(0, std::min<std::size_t>(why.find('\n'), 200))));
  }
  if (version == 0) return malformed("has no format_version");
  for (const v1::Code& code : manifest.code()) {
    if (!is_inner_path(code.file())) {
      return malformed(fmt::format("names the file \"{}\", which is not inside the snapshot",
                                   printable(code.file().substr(0, 200))));
    }
  }
  clear_api_fields(manifest);
  return {};
}

Result<> read_manifest(int dir, v1::Snapshot& manifest) {
  ITRACE_TRY(file, open_regular(dir, kManifestName));
  const auto text = read_all(file.get(), kMaxManifestBytes);
  if (!text) return fail_in(kManifestName, text.error());
  return parse_manifest(*text, manifest);
}

void summarize(v1::Snapshot& manifest) {
  // Swapping frees the memory, which clearing would keep for reuse.
  v1::Snapshot lists;
  lists.mutable_coverage()->Swap(manifest.mutable_coverage());
  lists.mutable_losses()->Swap(manifest.mutable_losses());
  lists.mutable_processes()->Swap(manifest.mutable_processes());
  lists.mutable_code()->Swap(manifest.mutable_code());
  lists.mutable_missing_code()->Swap(manifest.mutable_missing_code());
  if (manifest.root_only()) manifest.mutable_trigger()->clear_registers();
}

void abridge(v1::Snapshot& manifest, std::size_t bytes) {
  while (manifest.ByteSizeLong() > bytes) {
    const int longest =
        std::max({manifest.coverage_size(), manifest.losses_size(), manifest.processes_size(),
                  manifest.code_size(), manifest.missing_code_size()});
    if (longest == 0) return;
    const int kept = longest * 7 / 8;
    const auto shorten = [&](auto* list) {
      const int excess = std::max(list->size() - kept, 0);
      list->DeleteSubrange(list->size() - excess, excess);
      manifest.set_omitted_entries(manifest.omitted_entries() + static_cast<std::uint64_t>(excess));
    };
    shorten(manifest.mutable_coverage());
    shorten(manifest.mutable_losses());
    shorten(manifest.mutable_processes());
    shorten(manifest.mutable_code());
    shorten(manifest.mutable_missing_code());
  }
}

}  // namespace itrace
