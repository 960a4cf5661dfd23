#include "client/itracectl/text/output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "lib/base/text.h"
#include "lib/base/units.h"

namespace itrace::ctl {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): never set.
  return value == nullptr ? "" : value;
}

bool begins_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) != 0x80; }

}  // namespace

std::size_t width_of(std::string_view text) {
  return static_cast<std::size_t>(std::count_if(text.begin(), text.end(), begins_character));
}

std::string_view first_characters(std::string_view text, std::size_t count) {
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (begins_character(text[at]) && count-- == 0) return text.substr(0, at);
  }
  return text;
}

std::string paint(std::string_view text, Colour colour) {
  static const bool enabled = ::isatty(STDOUT_FILENO) != 0 && environment("NO_COLOR").empty() &&
                              environment("TERM") != "dumb";
  constexpr std::array<int, 6> kCodes{0, 1, 2, 32, 33, 31};
  if (!enabled || colour == Colour::kPlain) return std::string{text};
  return fmt::format("\033[{}m{}\033[0m", kCodes.at(static_cast<std::size_t>(colour)), text);
}

bool has_unicode() {
  for (const char* name : {"LC_ALL", "LC_CTYPE", "LANG"}) {
    const std::string_view locale = environment(name);
    if (!locale.empty()) return locale.ends_with("UTF-8") || locale.ends_with("utf8");
  }
  return false;
}

Table::Table(const std::vector<std::string>& headings) : rows_(1) {
  for (const std::string& heading : headings) {
    right_.push_back(heading.starts_with('>'));
    rows_.front().emplace_back(heading.substr(right_.back() ? 1 : 0), Colour::kBold);
  }
}

void Table::add(std::vector<Cell> row) {
  for (Cell& cell : row) {
    cell.text = cell.text.empty() && &cell != &row.back() ? "-" : printable(cell.text);
  }
  rows_.push_back(std::move(row));
}

std::string Table::text() const {
  std::vector<std::size_t> widths(right_.size());
  for (const auto& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(row[column].text));
    }
  }
  std::string text;
  for (const auto& row : rows_) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string padding(widths[column] - width_of(row[column].text), ' ');
      const std::string cell = paint(row[column].text, row[column].colour);
      text += (right_[column] ? padding + cell : cell + padding) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string field(std::string_view label, const Cell& value) {
  if (value.text.empty()) return {};
  return fmt::format("{:>14}{} {}\n", label, label.empty() ? ' ' : ':',
                     paint(printable(value.text), value.colour));
}

std::string format_time(std::int64_t seconds) {
  const std::time_t time = seconds;
  std::tm local{};
  std::array<char, 64> text{};
  if (::localtime_r(&time, &local) == nullptr) return fmt::format("@{}", seconds);
  return {text.data(), std::strftime(text.data(), text.size(), "%a %Y-%m-%d %H:%M:%S %Z", &local)};
}

std::string format_time_and_age(std::int64_t seconds) {
  constexpr std::int64_t kCentury = std::int64_t{100} * 365 * 24 * 3600;
  const std::int64_t now = std::time(nullptr);
  if (seconds < now - kCentury || seconds > now + kCentury) return format_time(seconds);
  if (seconds == now) return format_time(seconds) + " (just now)";
  return fmt::format("{} ({} {})", format_time(seconds),
                     format_duration(std::chrono::seconds{std::abs(now - seconds)}),
                     seconds < now ? "ago" : "from now");
}

std::string count_of(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with('s') ? "es" : "s");
}

void print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

}  // namespace itrace::ctl
