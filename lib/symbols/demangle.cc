#include "lib/symbols/demangle.h"

#define HAVE_DECL_BASENAME 1  // Or libiberty declares one that conflicts with glibc's.
#include <libiberty/demangle.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

namespace itrace::decode {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::size_t kLongestMangledName = 2048;
// Back references let a symbol of 300 bytes stand for gigabytes.
constexpr std::size_t kLongestName = 16384;
constexpr std::string_view kOperator = "operator";

bool is_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// The length of the "operator<<" or "operator" that begins at `at`, or zero.
std::size_t operator_length(std::string_view text, std::size_t at) {
  if (!text.substr(at).starts_with(kOperator) || (at > 0 && is_word(text[at - 1]))) return 0;
  const std::size_t after = at + kOperator.size();
  if (after < text.size() && is_word(text[after])) return 0;
  return std::min(text.find_first_not_of("<>=-", after), text.size()) - at;
}

// Empty unless `symbol` is mangled. The compiler's suffixes, such as ".isra.0", are left out.
std::string demangle(std::string_view symbol, int options) {
  if (symbol.size() > kLongestMangledName) return {};
  const auto append = [](const char* piece, std::size_t size, void* context) {
    if (static_cast<std::string*>(context)->append(piece, size).size() > kLongestName) {
      throw std::length_error{"symbol"};
    }
  };
  const std::string whole{symbol.substr(0, symbol.find('@'))};
  const std::string bare = whole.substr(0, whole.find('.'));
  try {
    // Rust's original scheme borrows that of C++, so it is tried first.
    if (std::string text; ::rust_demangle_callback(whole.c_str(), 0, append, &text) != 0)
      return text;
    std::string text;
    const bool mangled = bare.starts_with("_Z") &&
                         ::cplus_demangle_v3_callback(bare.c_str(), options, append, &text) != 0;
    return mangled ? text : "";
  } catch (const std::length_error&) {
    return {};
  }
}

// "memcpy@@GLIBC_2.14" is "memcpy". A JIT's names may hold an @ of their own.
std::string_view without_version(std::string_view symbol) {
  const std::size_t at = symbol.find('@');
  const std::size_t version = symbol.find_first_not_of('@', at);
  if (at == 0 || version == kNone) return symbol;
  const bool versioned = std::isupper(static_cast<unsigned char>(symbol[version])) != 0;
  return versioned ? symbol.substr(0, at) : symbol;
}

}  // namespace

std::string demangled_signature(std::string_view symbol) {
  const std::string signature = demangle(symbol, DMGL_PARAMS | DMGL_ANSI);
  return signature.empty() ? std::string{without_version(symbol)} : signature;
}

std::string demangled_name(std::string_view symbol) {
  std::string name = demangle(symbol, DMGL_ANSI);
  if (name.empty()) return std::string{without_version(symbol)};
  if (symbol.find(".cold") != kNone) name += ".cold";
  if (symbol.ends_with("@plt")) name += "@plt";
  return name;
}

std::string without_template_arguments(std::string_view name, std::string_view mark) {
  std::string result;
  int depth = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    if (const std::size_t length = operator_length(name, at)) {
      if (depth == 0) result += name.substr(at, length);
      at += length - 1;
    } else if (name[at] == '<' && (at > 0 || depth > 0)) {
      if (depth++ == 0) result += mark;
    } else if (name[at] == '>' && depth > 0) {
      --depth;
    } else if (depth == 0) {
      result += name[at];
    }
  }
  return depth == 0 ? result : std::string{name};
}

}  // namespace itrace::decode
