// Text helpers. Names, paths and reasons come from traced programs and may hold any byte.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace {

// Valid UTF-8 for a protobuf string or JSON: a byte that is not part of a character becomes \xNN.
std::string valid_utf8(std::string_view text);

// One harmless line for a terminal or log: also escapes control and text-direction characters.
// Applying it twice changes nothing.
std::string printable(std::string_view text);

std::string to_hex(Bytes bytes);
// Null unless `text` is pairs of hex digits.
std::optional<std::string> from_hex(std::string_view text);

std::string_view trim(std::string_view text);
// Removes and returns the text before `separator`, and removes that too.
std::string_view take(std::string_view& text, char separator);
// The non-empty pieces between separators.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& pieces, std::string_view separator);
std::string_view base_name(std::string_view path);

// "SIGSEGV", or "signal 77".
std::string signal_name(int signal);

// Null unless the whole of `text` is a number that fits in T.
template <typename T>
std::optional<T> parse_number(std::string_view text, int base = 10) {
  T value{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value, base);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return value;
}

}  // namespace itrace
