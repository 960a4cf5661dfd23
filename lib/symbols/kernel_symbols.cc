// The SymbolFile of the kernel, from the text of /proc/kallsyms.
#include <algorithm>
#include <deque>

#include <mutex>

#include "lib/base/input_file.h"
#include "lib/base/mapping.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "lib/symbols/elf_module.h"
#include "lib/symbols/function_table.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {
namespace {

constexpr std::size_t kLargestFile = 512 * kMiB;
// Keeps the last symbol before a hole from claiming the modules and BPF programs after it.
constexpr std::uint64_t kLongestKernelFunction = 128 * kKiB;

std::optional<std::uint64_t> take_hex(std::string_view& line) {
  return parse_number<std::uint64_t>(take(line, ' '), 16);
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

// The content of a file; empty if it cannot be read.
class Text {
 public:
  std::string_view read(const std::string& file) {
    const auto fd = open_regular_file(file);
    if (!fd) return {};
    // A file in /proc has no size, and must be read.
    if (auto mapping = Mapping::of_file(fd->get())) mapping_ = std::move(*mapping);
    if (!mapping_) copy_ = read_all(fd->get(), kLargestFile).value_or("");
    return (mapping_ ? text_of(mapping_.bytes()) : copy_).substr(0, kLargestFile);
  }

 private:
  Mapping mapping_;
  std::string copy_;
};

// Parsing all of kallsyms takes longer than unwinding a snapshot. The kernel's own lines come first
// and in order, so they are parsed in pieces as addresses fall into them. The modules' lines are in
// no order, and make one piece.
class KernelSymbols final : public SymbolFile {
 public:
  explicit KernelSymbols(std::string file) : file_(std::move(file)) {}

  const Function* find(std::uint64_t position) const override {
    std::call_once(loaded_, [this] { divide(text_.read(file_)); });
    const auto after = std::upper_bound(starts_.begin(), starts_.end(), position);
    // The function may have begun in an earlier piece.
    for (auto count = static_cast<std::size_t>(after - starts_.begin()); count > 0; --count) {
      if (const Function* function = pieces_[count - 1].find(position)) return function;
      if (position - starts_[count - 1] >= kLongestKernelFunction) break;
    }
    return rest_.find(position);
  }

 private:
  struct Piece {
    const Function* find(std::uint64_t position) const {
      std::call_once(parsed, [this] { functions = FunctionTable{parse_kallsyms(text)}; });
      return functions.find(position);
    }

    std::string_view text;
    mutable std::once_flag parsed;
    mutable FunctionTable functions;
  };

  void divide(std::string_view text) const {
    constexpr std::size_t kPieceBytes = 8 * kKiB;
    const std::size_t tab = text.find('\t');
    const std::size_t own = tab == std::string_view::npos ? text.size() : text.rfind('\n', tab) + 1;
    rest_.text = text.substr(own);
    for (std::string_view left = text.substr(0, own); !left.empty();) {
      std::string_view piece =
          left.substr(0, std::min(left.find('\n', kPieceBytes), left.size()) + 1);
      left.remove_prefix(piece.size());
      pieces_.emplace_back().text = piece;
      starts_.push_back(take_hex(piece).value_or(0));
    }
    if (std::is_sorted(starts_.begin(), starts_.end())) return;
    starts_.clear();
    rest_.text = text;
  }

  const std::string file_;
  mutable std::once_flag loaded_;
  mutable Text text_;
  mutable std::vector<std::uint64_t> starts_;  // The address in each piece's first line.
  mutable std::deque<Piece> pieces_;
  mutable Piece rest_;
};

}  // namespace

std::unique_ptr<SymbolFile> SymbolFile::kallsyms(std::string file) {
  return std::make_unique<KernelSymbols>(std::move(file));
}

}  // namespace itrace::decode
