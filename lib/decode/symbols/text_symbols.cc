// The SymbolFiles that are lines of text: JIT maps and the kernel's symbols.
#include <algorithm>
#include <map>
#include <mutex>

#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/decode/symbols/elf_module.h"
#include "lib/decode/symbols/function_table.h"
#include "lib/decode/symbols/symbol_file.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kLargestFile = 512 * kMiB;
// Keeps the last symbol before a hole from claiming the modules and BPF programs after it.
constexpr std::uint64_t kLongestKernelFunction = 128 * kKiB;

// Removes and returns the text before `separator`.
std::string_view take(std::string_view& text, char separator) {
  const std::size_t end = std::min(text.find(separator), text.size());
  const std::string_view piece = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return piece;
}

std::optional<std::uint64_t> take_hex(std::string_view& line) {
  std::string_view word = take(line, ' ');
  if (word.starts_with("0x")) word.remove_prefix(2);
  return parse_number<std::uint64_t>(word, 16);
}

// "START SIZE NAME". A JIT reuses memory, so a later line replaces those that it overlaps.
std::vector<RawSymbol> parse_jit_map(std::string_view text) {
  std::map<std::uint64_t, RawSymbol> live;
  while (!text.empty()) {
    std::string_view line = take(text, '\n');
    const auto start = take_hex(line);
    const auto size = take_hex(line);
    if (!start || !size || *start + *size <= *start || trim(line).empty()) continue;
    auto first = live.lower_bound(*start);
    if (first != live.begin() && std::prev(first)->second.end > *start) --first;
    live.erase(first, live.lower_bound(*start + *size));
    live[*start] = {*start, *start + *size, trim(line)};
  }
  std::vector<RawSymbol> symbols;
  symbols.reserve(live.size());
  for (const auto& entry : live) symbols.push_back(entry.second);
  return symbols;
}

// "ADDRESS TYPE NAME", and a tab and the module if there is one.
std::vector<RawSymbol> parse_kallsyms(std::string_view text) {
  constexpr std::size_t kShortLine = 32;
  std::vector<RawSymbol> symbols;
  symbols.reserve(text.size() / kShortLine);
  while (!text.empty()) {
    std::string_view line = take(text, '\n');
    std::string_view address = take(line, ' ');
    const std::string_view type = take(line, ' ');
    const std::string_view name = take(line, '\t');
    const bool code = type == "t" || type == "T" || type == "w" || type == "W";
    // "__pfx_" marks the padding before each function. Hidden addresses are all zero.
    const auto start = code && !name.starts_with("__pfx_") ? take_hex(address) : std::nullopt;
    if (!start || *start == 0) continue;
    RawSymbol symbol{*start, *start + std::min(kLongestKernelFunction, ~*start), name};
    symbol.sized = false;
    // Of several names for an address, perf keeps the last.
    if (!symbols.empty() && symbols.back().start == *start) symbols.pop_back();
    symbols.push_back(symbol);
  }
  return symbols;
}

class TextSymbols final : public SymbolFile {
 public:
  using Parser = std::vector<RawSymbol> (*)(std::string_view);

  TextSymbols(std::string file, Parser parse) : file_(std::move(file)), parse_(parse) {}

  const Function* find(std::uint64_t position) const override {
    std::call_once(loaded_, [this] {
      const auto fd = open_regular_file(file_);
      if (!fd) return;
      // A file in /proc has no size, and must be read.
      if (auto mapping = Mapping::of_file(fd->get())) mapping_ = std::move(*mapping);
      if (!mapping_) text_ = read_all(fd->get(), kLargestFile).value_or("");
      const std::string_view text = mapping_ ? text_of(mapping_.bytes()) : text_;
      functions_ = FunctionTable{parse_(text.substr(0, kLargestFile))};
    });
    return functions_.find(position);
  }

 private:
  const std::string file_;
  const Parser parse_;
  mutable std::once_flag loaded_;
  mutable Mapping mapping_;
  mutable std::string text_;
  mutable FunctionTable functions_;
};

}  // namespace

std::unique_ptr<SymbolFile> SymbolFile::jit_map(std::string file) {
  return std::make_unique<TextSymbols>(std::move(file), &parse_jit_map);
}

std::unique_ptr<SymbolFile> SymbolFile::kallsyms(std::string file) {
  return std::make_unique<TextSymbols>(std::move(file), &parse_kallsyms);
}

}  // namespace itrace::decode
