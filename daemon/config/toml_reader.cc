// The only file that includes toml++.
#include <fmt/core.h>
#include <toml++/toml.h>

#include <algorithm>

#include "daemon/config/setting.h"
#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace itrace::config {
namespace {

constexpr std::size_t kMaxKeyParts = 16;
// toml++ recurses once for each part of a dotted key.
constexpr std::ptrdiff_t kMaxDotsOnALine = 1000;

std::string_view line_of(std::string_view text, std::uint32_t number) {
  for (; number > 1 && text.find('\n') != std::string_view::npos; --number) {
    text.remove_prefix(text.find('\n') + 1);
  }
  return trim(text.substr(0, text.find('\n')));
}

// The likely fix for a line that is not TOML.
std::string syntax_remedy(std::string_view line, std::string_view complaint) {
  if (complaint.find("redefine") != complaint.npos) return "keep only one of the two";

  if (line.starts_with('[')) return "write a table's name like [pt] or [trigger.crash]";
  const auto equals = line.find('=');
  if (equals == std::string_view::npos) return "write key = \"value\"";
  const std::string_view value = trim(line.substr(equals + 1, line.find('#') - equals - 1));
  if (value.empty() ||
      std::ranges::any_of(value, [](unsigned char byte) { return byte == '"' || byte > '~'; })) {
    return "write key = \"value\", or key = [\"one\", \"two\"]";
  }
  if (value.starts_with('[')) return "put each item in quotes, like [\"one\", \"two\"]";
  // A webhook's address is its password, and this goes to the log.
  if (value.find("://") != std::string_view::npos) return "put the value in quotes";
  return fmt::format("put the value in quotes: {} = \"{}\"",
                     printable(trim(line.substr(0, equals)).substr(0, 80)),
                     printable(value.substr(0, 80)));
}

Result<std::string> spell(const toml::node& node) {
  if (const auto* text = node.as_string()) {
    if (text->get().find('\0') == std::string::npos) return text->get();
    return fail(EINVAL, "the value holds a NUL character", "remove it");
  }
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  if (node.is_table()) {
    return fail(EINVAL, "a list of tables has no meaning here",
                "use single brackets and a name, like [trigger.NAME]");
  }
  return fail(EINVAL, "this kind of value has no meaning here", "write text in quotes");
}

Result<> fill(const toml::node& node, Setting& setting) {
  if (setting.key.size() > kMaxKeyParts) return fail(EINVAL, "the key is nested too deeply");
  if (node.is_table()) {
    setting.shape = Setting::Shape::kTable;
  } else if (const auto* list = node.as_array()) {
    setting.shape = Setting::Shape::kList;
    for (const toml::node& item : *list) {
      ITRACE_TRY(text, spell(item));
      setting.values.push_back(std::move(text));
    }
  } else {
    ITRACE_TRY(text, spell(node));
    setting.values.push_back(std::move(text));
  }
  return {};
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by kMaxKeyParts.
Result<> flatten(const toml::table& table, const Setting& parent, std::vector<Setting>& settings) {
  for (const auto& [name, node] : table) {
    Setting setting = parent;
    setting.shape = Setting::Shape::kValue;
    setting.key.emplace_back(name.str());
    setting.line = name.source().begin.line;
    if (auto filled = fill(node, setting); !filled) return fail_in(setting.where(), filled.error());
    settings.push_back(setting);
    if (const auto* inner = node.as_table()) ITRACE_CHECK(flatten(*inner, setting, settings));
  }
  return {};
}

Result<> check_text(const std::string& path, std::string_view text) {
  std::ptrdiff_t dots = 0;
  std::uint32_t line = 1;
  for (const char c : text) {
    line += c == '\n' ? 1 : 0;
    dots = c == '\n' ? 0 : dots + (c == '.' ? 1 : 0);
    if (dots > kMaxDotsOnALine) {
      return fail(EINVAL, fmt::format("{}:{}: the line is too long", printable(path), line),
                  "split it");
    }
  }
  return {};
}

}  // namespace

Result<std::vector<Setting>> read_toml(const std::string& path) {
  ITRACE_TRY(text, read_file(path));
  ITRACE_CHECK(check_text(path, text));
  toml::table root;
  try {
    root = toml::parse(std::string_view{text});
  } catch (const toml::parse_error& error) {
    const std::uint32_t line = error.source().begin.line;
    return fail(EINVAL,
                fmt::format("{}:{}: {}", printable(path), line, printable(error.description())),
                syntax_remedy(line_of(text, line), error.description()));
  }
  Setting top;
  top.file = path;
  std::vector<Setting> settings;
  ITRACE_CHECK(flatten(root, top, settings));
  std::stable_sort(settings.begin(), settings.end(),
                   [](const Setting& a, const Setting& b) { return a.line < b.line; });
  return settings;
}

}  // namespace itrace::config
