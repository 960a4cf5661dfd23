#include "lib/decode/symbols/demangle.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <stdexcept>
#include <utility>

// The demangler behind __cxa_demangle, from GCC's libsupc++. Unlike that, it can be stopped.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
extern "C" int __gcclibcxx_demangle_callback(const char* symbol,
                                             void (*write)(const char*, std::size_t, void*),
                                             void* context);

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

std::string_view without_parameters(std::string_view signature) {
  const std::size_t close = signature.rfind(')');
  if (close == kNone || signature.find_first_of(":>}", close) != kNone) return signature;
  int depth = 0;
  for (std::size_t at = close; at > 0; --at) {
    if (signature[at] == ')') ++depth;
    if (signature[at] == '(' && --depth == 0) return signature.substr(0, at);
  }
  return signature;
}

// Only a function template's symbol says what it returns.
std::string_view without_return_type(std::string_view name) {
  if (!name.ends_with('>') || name.find(" thunk to ") != kNone) return name;
  std::size_t start = 0;
  int angles = 0;
  int brackets = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    const bool outside = angles == 0 && brackets == 0;
    if (const std::size_t length = operator_length(name, at)) {
      if (outside) break;
      at += length - 1;
      continue;
    }
    const char c = name[at];
    if (c == '(' || c == '{' || c == '[') ++brackets;
    if (c == ')' || c == '}' || c == ']') --brackets;
    if (c == '<' && brackets == 0) ++angles;
    if (c == '>' && brackets == 0) --angles;
    if (c == ' ' && outside && !name.substr(at).starts_with(" const::")) start = at + 1;
  }
  return name.substr(start);
}

// Rust's original scheme borrows the C++ one, with escapes and a hash as the last scope.
std::string tidy_rust(std::string name) {
  constexpr std::size_t kHashLength = std::string_view("::h0123456789abcdef").size();
  if (name.size() <= kHashLength) return name;
  const std::size_t hash = name.size() - kHashLength;
  if (name.compare(hash, 3, "::h") != 0 ||
      name.find_first_not_of("0123456789abcdef", hash + 3) != kNone) {
    return name;
  }
  name.resize(hash);
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 17> kEscapes{
      {{"_$LT$", "<"},
       {"$LT$", "<"},
       {"$GT$", ">"},
       {"$RF$", "&"},
       {"$BP$", "*"},
       {"$LP$", "("},
       {"$RP$", ")"},
       {"$C$", ","},
       {"$u20$", " "},
       {"$u27$", "'"},
       {"$u2b$", "+"},
       {"$u5b$", "["},
       {"$u5d$", "]"},
       {"_$u7b$", "{"},
       {"$u7b$", "{"},
       {"$u7d$", "}"},
       {"..", "::"}}};
  for (const auto& [escape, text] : kEscapes) {
    for (std::size_t at = 0; (at = name.find(escape, at)) != kNone;) {
      name.replace(at, escape.size(), text);
    }
  }
  return name;
}

// Empty unless `symbol` is mangled. The compiler's suffixes, such as ".isra.0", are left out.
std::string demangle(std::string_view symbol) {
  if (!symbol.starts_with("_Z") || symbol.size() > kLongestMangledName) return {};
  const bool rust = symbol.find('$') != kNone || symbol.find("..") != kNone;
  const std::string bare{symbol.substr(0, symbol.find_first_of(rust ? "@" : ".@"))};
  const auto append = [](const char* piece, std::size_t size, void* context) {
    if (static_cast<std::string*>(context)->append(piece, size).size() > kLongestName) {
      throw std::length_error{"symbol"};
    }
  };
  std::string text;
  try {
    return __gcclibcxx_demangle_callback(bare.c_str(), append, &text) == 0 ? text : "";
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
  std::string signature = demangle(symbol);
  if (signature.empty()) return std::string{without_version(symbol)};
  return tidy_rust(std::move(signature));
}

std::string demangled_name(std::string_view symbol) {
  const std::string signature = demangle(symbol);
  if (signature.empty()) return std::string{without_version(symbol)};
  std::string name = tidy_rust(std::string{without_return_type(without_parameters(signature))});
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
