#include "lib/export/output.h"

#include "lib/base/text.h"

namespace itrace::decode {

void Output::send(std::string_view piece) {
  if (error_ || piece.empty()) return;
  if (auto written = write_(piece); !written) error_ = std::move(written.error());
}

void Output::add_large(std::string_view piece) {
  send({buffer_.data(), std::exchange(used_, 0)});
  if (piece.size() > kSize) {
    send(piece);
  } else if (!piece.empty()) {
    text(piece);
  }
}

Result<> Output::finish() {
  add_large({});
  if (error_) return fail(*error_);
  return {};
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : printable(text)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += c;
  }
  return quoted + '"';
}

}  // namespace itrace::decode
