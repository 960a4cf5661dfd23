#include "lib/decode/symbols/function_table.h"

#include <algorithm>
#include <tuple>

#include "lib/base/text.h"
#include "lib/decode/symbols/demangle.h"

namespace itrace::decode {
namespace {

// Lower is better.
auto preference(const RawSymbol& symbol) {
  return std::tuple{symbol.kind == Function::Kind::kUnnamed, !symbol.sized, symbol.binding,
                    symbol.name.find_first_not_of('_'), ~symbol.name.size()};
}

bool comes_first(const RawSymbol& a, const RawSymbol& b) {
  if (a.start != b.start) return a.start < b.start;
  return preference(a) < preference(b);
}

}  // namespace

Function::~Function() { delete name_.load(); }

const std::string& Function::name() const {
  // Acquire and release: whoever sees the pointer must see the text behind it.
  const std::string* known = name_.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<const std::string>(printable(demangled_name(symbol_)));
  if (name_.compare_exchange_strong(known, made.get(), std::memory_order_acq_rel)) {
    return *made.release();
  }
  return *known;
}

FunctionTable::FunctionTable(std::vector<RawSymbol> symbols) {
  if (!std::is_sorted(symbols.begin(), symbols.end(), comes_first)) {
    std::stable_sort(symbols.begin(), symbols.end(), comes_first);
  }
  std::size_t kept = 0;
  for (const RawSymbol& symbol : symbols) {
    if (symbol.end <= symbol.start) continue;
    if (kept > 0) {
      RawSymbol& last = symbols[kept - 1];
      const bool inside = last.sized && symbol.start < last.end;
      const bool minor = symbol.kind == Function::Kind::kUnnamed ||
                         (!symbol.sized && last.kind != Function::Kind::kUnnamed);
      if (symbol.start == last.start || (inside && minor)) continue;
      last.end = std::min(last.end, symbol.start);
    }
    symbols[kept++] = symbol;
  }
  symbols.resize(kept);
  starts_.reserve(kept);
  for (const RawSymbol& symbol : symbols) {
    starts_.push_back(symbol.start);
    functions_.emplace_back(symbol.start, symbol.end, symbol.name, symbol.kind);
  }
}

const Function* FunctionTable::find(std::uint64_t position) const {
  const auto after = std::upper_bound(starts_.begin(), starts_.end(), position);
  if (after == starts_.begin()) return nullptr;
  const Function& function = functions_[static_cast<std::size_t>(after - starts_.begin()) - 1];
  return function.contains(position) ? &function : nullptr;
}

}  // namespace itrace::decode
