// Lines and columns of text, cut to the terminal's width, and the pager that shows them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "client/itracectl/text/output.h"

namespace itrace::ctl::show {

struct Screen {
  // The terminal's size, or the defaults if standard output is no terminal.
  static Screen of_output();

  std::size_t rows = 48;
  std::size_t columns = 160;
  bool terminal = false;
};

// Everything put on a page is made printable.
class Page {
 public:
  using Row = std::vector<Cell>;

  explicit Page(std::size_t width) : width_(width) {}

  void line(const Row& pieces);
  // Never cut: the terminal wraps it.
  void sentence(const Cell& text);
  // A blank line and a title.
  void heading(std::string title, std::string remark = {});
  // `alignment` has a '<' or '>' for each column. Columns that are empty throughout take no room.
  void table(const std::vector<Row>& rows, std::string_view alignment);
  void append(const Page& other);

  // How many rows of the screen it takes.
  std::size_t height() const { return height_; }
  const std::string& text() const { return text_; }

 private:
  std::size_t width_;
  std::size_t height_ = 0;
  std::string text_;
};

}  // namespace itrace::ctl::show
