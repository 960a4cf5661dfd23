#include "client/itracectl/text/page.h"

#include <sys/ioctl.h>

#include <algorithm>

#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace itrace::ctl::show {
namespace {

constexpr std::size_t kNarrowest = 40;
constexpr std::string_view kCutMark = "...";

}  // namespace

Screen Screen::of_output() {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) return {};
  return {size.ws_row, std::max<std::size_t>(size.ws_col, kNarrowest), true};
}

void Page::line(const Row& pieces) {
  std::vector<std::string> texts;
  std::size_t total = 0;
  for (const Cell& piece : pieces) total += width_of(texts.emplace_back(printable(piece.text)));
  std::size_t room = total > width_ ? width_ - kCutMark.size() : total;
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    const std::string_view part = first_characters(texts[index], room);
    room -= width_of(part);
    if (!part.empty()) text_ += paint(part, pieces[index].colour);
  }
  if (total > width_) text_ += kCutMark;
  text_ += '\n';
  ++height_;
}

void Page::sentence(const Cell& text) {
  const std::string safe = printable(text.text);
  text_ += paint(safe, text.colour) + '\n';
  height_ += 1 + (std::max<std::size_t>(width_of(safe), 1) - 1) / width_;
}

void Page::heading(std::string title, std::string remark) {
  line({});
  line({{std::move(title), Colour::kBold},
        {remark.empty() ? "" : " (" + remark + ")", Colour::kDim}});
}

void Page::table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<std::size_t> widths(alignment.size());
  for (const Row& row : rows) {
    // A row's last cell may run into the columns that the row leaves out.
    const bool short_row = row.size() < widths.size();
    for (std::size_t column = 0; column + (short_row ? 1 : 0) < row.size(); ++column) {
      widths[column] = std::max(widths[column], width_of(printable(row[column].text)));
    }
  }
  for (const Row& row : rows) {
    Row pieces;
    std::size_t spaces = 0;
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::size_t width = width_of(printable(row[column].text));
      if (widths[column] == 0 && width == 0) continue;
      const std::size_t padding = widths[column] - std::min(widths[column], width);
      const bool right = alignment[column] == '>';
      spaces += 2 + (right ? padding : 0);
      if (width != 0) {
        pieces.emplace_back(std::string(std::exchange(spaces, 0), ' '));
        pieces.push_back(row[column]);
      }
      if (!right) spaces += padding;
    }
    line(pieces);
  }
}

void Page::append(const Page& other) {
  text_ += other.text_;
  height_ += other.height_;
}

}  // namespace itrace::ctl::show
