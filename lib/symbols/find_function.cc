#include "lib/symbols/find_function.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "lib/base/input_file.h"
#include "lib/base/text.h"
#include "lib/symbols/demangle.h"
#include "lib/symbols/elf_functions.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kSuggestions = 5;

enum class Fit { kNone, kInnerScope, kExact };

// People and demanglers disagree about spaces, and nobody types "[abi:cxx11]".
std::string normalised(std::string_view name) {
  std::string result{name};
  for (std::size_t at = 0; (at = result.find("[abi:", at)) != std::string::npos;) {
    result.erase(at, std::min(result.find(']', at), result.size()) - at + 1);
  }
  std::erase(result, ' ');
  return result;
}

std::string lower_case(std::string_view text) {
  std::string result{text};
  for (char& c : result) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return result;
}

// The ways in which a user may spell a symbol.
std::vector<std::string> spellings(std::string_view symbol) {
  const std::string name = demangled_name(symbol);
  if (!symbol.starts_with("_Z")) return {name, name.substr(0, name.find('.'))};
  const std::string signature = demangled_signature(symbol);
  const std::string no_return = signature.substr(std::min(signature.find(name), signature.size()));
  return {name, without_template_arguments(name, ""), signature, no_return,
          no_return.substr(0, no_return.rfind(')') + 1)};
}

Fit fit(std::string_view symbol, const std::string& wanted) {
  if (symbol == wanted) return Fit::kExact;
  // The rest of a function that was split is reached through its first part.
  if (symbol.find(".cold") != std::string_view::npos) return Fit::kNone;
  Fit best = Fit::kNone;
  for (const std::string& spelling : spellings(symbol)) {
    const std::string text = normalised(spelling);
    if (text == wanted) return Fit::kExact;
    if (text.ends_with("::" + wanted) && text.find("thunkto") == std::string::npos) {
      best = Fit::kInnerScope;
    }
  }
  return best;
}

// "add" for "shop::Cart::add(int)".
std::string_view last_word(std::string_view name) {
  const std::string_view scoped = name.substr(0, name.find_first_of("(<["));
  return trim(scoped.substr(scoped.find_last_of(": ~") + 1));
}

std::string advice(const std::vector<RawSymbol>& symbols, std::string_view name) {
  const std::string_view word = last_word(name);
  // The longest beginning of the word that some function's name contains.
  for (std::size_t length = word.size(); length >= std::max<std::size_t>(1, word.size() / 2);
       --length) {
    const std::string part = lower_case(word.substr(0, length));
    std::set<std::string> similar;
    for (const RawSymbol& symbol : symbols) {
      if (similar.size() == kSuggestions) break;
      if (lower_case(symbol.name).find(part) != std::string::npos) {
        similar.insert(printable(demangled_signature(symbol.name)));
      }
    }
    if (!similar.empty())
      return "did you mean " + join({similar.begin(), similar.end()}, " or ") + "?";
  }
  return "a function that was inlined everywhere has no entry, and a stripped file needs its debug "
         "symbols installed";
}

}  // namespace

Result<std::vector<FunctionEntry>> find_function(const std::string& file, std::string_view name) {
  ITRACE_TRY(fd, open_regular_file(file));
  ITRACE_TRY(module, ElfModule::open(std::move(fd), file, {}));
  const std::vector<RawSymbol> symbols = named_functions(*module);
  const std::string wanted = normalised(name);

  // Saves demangling every symbol of a large program. Only operators are not spelled out in theirs.
  const std::string_view word =
      name.find("operator") == std::string_view::npos ? last_word(name) : "";

  Fit best = Fit::kInnerScope;
  std::map<std::uint64_t, const RawSymbol*> found;
  for (const RawSymbol& symbol : symbols) {
    if (symbol.name.find(word) == std::string_view::npos) continue;
    const Fit quality = fit(symbol.name, wanted);
    if (quality > best) found.clear();
    best = std::max(best, quality);
    if (quality == best) found.emplace(symbol.start, &symbol);
  }
  if (found.empty()) {
    return fail(ENOENT, fmt::format("{} has no function called {}", file, printable(name)),
                advice(symbols, name));
  }

  std::vector<FunctionEntry> entries;
  for (const auto& [offset, symbol] : found) {
    if (symbol->resolver) {
      return fail(EINVAL,
                  fmt::format("{} has several implementations, of which one is chosen when {} is "
                              "loaded",
                              printable(name), file),
                  "name the implementation, as a stack in `itracectl show` spells it");
    }
    entries.push_back({printable(demangled_signature(symbol->name)), offset});
  }
  return entries;
}

}  // namespace itrace::decode
