// Functions that do not overlap, sorted for lookup.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

// A symbol as its file lists it. The name's storage must outlive any table built from it.
struct RawSymbol {
  enum class Binding : std::uint8_t { kGlobal, kLocal, kWeak };

  std::uint64_t start = 0;
  std::uint64_t end = 0;
  std::string_view name;
  Function::Kind kind = Function::Kind::kNamed;
  Binding binding = Binding::kGlobal;
  // Without a size, `end` is only a limit, and the symbol ends where the next begins.
  bool sized = true;
  // An IFUNC: the code here chooses the implementation, and is not the function itself.
  bool resolver = false;
  std::string_view language{};  // NOLINT(readability-redundant-member-init): optional.
};

// Numbered Functions, each made when it is first wanted: a recording meets few of a file's.
class LazyFunctions {
 public:
  struct Entry {
    Entry(const RawSymbol& symbol, std::string made_name);
    const std::string text;  // Replaces the symbol's name unless it is empty.
    const Function function;
  };

  explicit LazyFunctions(std::size_t count = 0) : slots_(count) {}

  // Safe on any thread. `make` returns a std::unique_ptr<Entry>, and may be called in vain.
  template <typename Make>
  const Function& get(std::size_t index, const Make& make) const {
    // Acquire and release: whoever sees the pointer must see the entry behind it.
    Entry* known = slots_[index].entry.load(std::memory_order_acquire);
    if (known != nullptr) return known->function;
    std::unique_ptr<Entry> made = make();
    if (slots_[index].entry.compare_exchange_strong(known, made.get(), std::memory_order_acq_rel)) {
      known = made.release();
    }
    return known->function;
  }

 private:
  struct Slot {
    ~Slot() { delete entry.load(std::memory_order_relaxed); }
    mutable std::atomic<Entry*> entry{nullptr};
  };
  std::vector<Slot> slots_;
};

class FunctionTable {
 public:
  FunctionTable() = default;
  // Among aliases it chooses the name that people know.
  explicit FunctionTable(std::vector<RawSymbol> symbols);

  const Function* find(std::uint64_t position) const;

 private:
  std::vector<RawSymbol> symbols_;
  // Of the symbols that count, by start.
  std::vector<std::uint64_t> starts_;
  std::vector<std::size_t> order_;
  LazyFunctions functions_;
};

}  // namespace itrace::decode
