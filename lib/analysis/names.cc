#include "lib/analysis/names.h"

#include <fmt/core.h>

#include "lib/base/text.h"
#include "lib/symbols/demangle.h"

namespace itrace::analysis {

using Frame = v1::Report::Frame;

std::string short_name(const std::string& function, std::size_t width) {
  if (function.size() <= width) return function;
  std::string name = decode::without_template_arguments(function, "<>");
  if (name.size() <= width) return name;
  const std::size_t head = width / 4;
  return name.substr(0, head) + ".." + name.substr(name.size() - (width - head - 2));
}

bool is_unnamed(const Frame& frame) {
  return frame.function().starts_with(std::string{base_name(frame.module())} + "+0x");
}

std::string instruction_place(const Frame& frame) {
  if (!frame.has_file_address()) return {};
  return fmt::format("{}+{:#x}", base_name(frame.module()), frame.file_address());
}

Frames::const_iterator called_by(const Frames& frames, Frames::const_iterator own) {
  for (auto frame = own; own != frames.end() && frame != frames.begin();) {
    --frame;
    if (!frame->interpreter() || own->language().empty())
      return frame->runtime() ? frame : frames.end();
  }
  return frames.end();
}

std::string source_line(const Frame& frame) {
  if (frame.file().empty() || frame.line() == 0) return {};
  return fmt::format("{}:{}", base_name(frame.file()), frame.line());
}

}  // namespace itrace::analysis
