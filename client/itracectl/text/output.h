// Text for people: colours, tables, labelled fields and times. Cells and values are made printable
// here, so callers may pass text from traced programs as it is.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>
#include "lib/base/units.h"

namespace itrace::ctl {

enum class Colour { kPlain, kBold, kDim, kGreen, kYellow, kRed };

// Colours appear only on a terminal, and not with NO_COLOR.
std::string paint(std::string_view text, Colour colour);
// Whether the locale can show more than ASCII.
bool has_unicode();
// These count in characters, and not in bytes.
std::size_t width_of(std::string_view text);
std::string_view first_characters(std::string_view text, std::size_t count);

struct Cell {
  // NOLINTBEGIN(google-explicit-constructor): rows are written as lists of strings.
  Cell(std::string cell_text, Colour cell_colour = Colour::kPlain)
      : text(std::move(cell_text)), colour(cell_colour) {}
  Cell(const char* cell_text) : text(cell_text) {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
  Colour colour = Colour::kPlain;
};

class Table {
 public:
  // A heading that starts with '>' has its column aligned to the right.
  explicit Table(const std::vector<std::string>& headings);
  // An empty cell shows as "-", except in the last column.
  void add(std::vector<Cell> row);
  std::string text() const;

 private:
  std::vector<bool> right_;
  std::vector<std::vector<Cell>> rows_;
};

// "       Label: value\n", or nothing if the value is empty.
std::string field(std::string_view label, const Cell& value);

// "Sat 2026-01-31 14:25:30 UTC", in the local zone.
std::string format_time(std::int64_t seconds);
// The same, followed by " (5 min ago)".
std::string format_time_and_age(std::int64_t seconds);
// "1 sample", "2 samples"
std::string count_of(std::uint64_t count, std::string_view noun);

void print(std::string_view text);

}  // namespace itrace::ctl
