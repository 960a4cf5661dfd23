#include "lib/symbols/function_table.h"

#include <algorithm>
#include <tuple>

#include "lib/base/text.h"
#include "lib/symbols/demangle.h"

namespace itrace::decode {
namespace {

// Lower is better: write over __write, and free over cfree. The vdso's plain names are libc's too.
auto preference(const RawSymbol& symbol) {
  const std::size_t underscores =
      symbol.name.starts_with("__vdso_") ? 0 : symbol.name.find_first_not_of('_');
  return std::tuple{!symbol.sized, underscores, symbol.binding,
                    symbol.name.substr(0, symbol.name.find('@')).size()};
}

}  // namespace

Function::~Function() { delete name_.load(); }

const std::string& Function::name() const {
  // Acquire and release: whoever sees the pointer must see the text behind it.
  const std::string* known = name_.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto made = std::make_unique<const std::string>(
      printable(language.empty() ? demangled_name(symbol_) : symbol_));
  if (name_.compare_exchange_strong(known, made.get(), std::memory_order_acq_rel)) {
    return *made.release();
  }
  return *known;
}

LazyFunctions::Entry::Entry(const RawSymbol& symbol, std::string made_name)
    : text(std::move(made_name)),
      function(symbol.start, symbol.end, text.empty() ? symbol.name : text,
               symbol.language.empty() && symbol.name.find(".cold") != std::string_view::npos
                   ? Function::Kind::kColdPart
                   : symbol.kind,
               symbol.language) {}

FunctionTable::FunctionTable(std::vector<RawSymbol> symbols) : symbols_(std::move(symbols)) {
  std::vector<std::pair<std::uint64_t, std::size_t>> sorted;
  sorted.reserve(symbols_.size());
  for (std::size_t index = 0; index < symbols_.size(); ++index) {
    if (symbols_[index].start < symbols_[index].end)
      sorted.emplace_back(symbols_[index].start, index);
  }
  if (!std::is_sorted(sorted.begin(), sorted.end())) std::sort(sorted.begin(), sorted.end());
  starts_.reserve(sorted.size());
  order_.reserve(sorted.size());
  for (const auto& [start, index] : sorted) {
    const RawSymbol& symbol = symbols_[index];
    if (!order_.empty()) {
      RawSymbol& last = symbols_[order_.back()];
      if (start == last.start && preference(symbol) < preference(last)) order_.back() = index;
      // A label inside a function is not one.
      if (start == last.start || (!symbol.sized && last.sized && start < last.end)) continue;
      last.end = std::min(last.end, start);
    }
    starts_.push_back(start);
    order_.push_back(index);
  }
  functions_ = LazyFunctions{order_.size()};
}

const Function* FunctionTable::find(std::uint64_t position) const {
  const auto after = std::upper_bound(starts_.begin(), starts_.end(), position);
  if (after == starts_.begin()) return nullptr;
  const auto index = static_cast<std::size_t>(after - starts_.begin()) - 1;
  const Function& function = functions_.get(
      index, [&] { return std::make_unique<LazyFunctions::Entry>(symbols_[order_[index]], ""); });
  return function.contains(position) ? &function : nullptr;
}

}  // namespace itrace::decode
