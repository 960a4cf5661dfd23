// Buffered output for millions of small pieces.
#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.h"

namespace itrace::decode {

// After the first failure to write, everything is dropped, and finish() reports that failure.
class Output {
 public:
  using Write = std::function<Result<>(std::string_view)>;

  explicit Output(Write write) : write_(std::move(write)) {}

  void text(std::string_view piece) {
    if (piece.size() > kSize - used_) return add_large(piece);
    std::memcpy(buffer_.data() + used_, piece.data(), piece.size());
    used_ += piece.size();
  }

  void number(std::uint64_t value, int base = 10) {
    char* at = reserve(kMaxDigits);
    used_ += static_cast<std::size_t>(std::to_chars(at, at + kMaxDigits, value, base).ptr - at);
  }

  // The low `Digits` decimal digits, with leading zeros.
  template <std::size_t Digits>
  void padded(std::uint32_t value) {
    char* at = reserve(Digits);
    for (std::size_t i = Digits; i-- > 0; value /= 10) at[i] = static_cast<char>('0' + value % 10);
    used_ += Digits;
  }

  // Room for a few bytes, of which advance() says how many were used.
  char* reserve(std::size_t size) {
    if (size > kSize - used_) add_large({});
    return buffer_.data() + used_;
  }
  void advance(std::size_t size) { used_ += size; }

  bool failed() const { return error_.has_value(); }
  Result<> finish();

 private:
  static constexpr std::size_t kSize = std::size_t{128} << 10;
  static constexpr std::size_t kMaxDigits = 20;

  void add_large(std::string_view piece);
  void send(std::string_view piece);

  Write write_;
  std::vector<char> buffer_ = std::vector<char>(kSize);
  std::size_t used_ = 0;
  std::optional<Error> error_;
};

// `text` as a JSON string, with its quotes. Whatever is not printable is spelled out.
std::string json_string(std::string_view text);

}  // namespace itrace::decode
