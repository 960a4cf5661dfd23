// The three places where an ELF file says that a function is. Positions are file offsets.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lib/symbols/elf_module.h"
#include "lib/symbols/function_table.h"
#include "lib/symbols/plt_stubs.h"

namespace itrace::decode {

// From the best symbol table of the file and its debug file, aliases included.
std::vector<RawSymbol> named_functions(const ElfModule& file);

// Those, with the PLT stubs and the functions that only the unwind tables know. Once made, it is
// safe on any thread and leaves libdw alone. `file` must outlive it.
class ElfFunctions {
 public:
  explicit ElfFunctions(const ElfModule& file);

  const Function* find(std::uint64_t offset) const;

 private:
  // One entry of .eh_frame_hdr's search table, relative to that section.
  struct Unwindable {
    std::int32_t function;
    std::int32_t description;
  };

  void read_unwind_index();
  // From an entry of the search table; its end is its start if the entry makes no sense.
  RawSymbol bounds(std::size_t index) const;
  // The last entry that starts at or before `offset`.
  std::optional<std::size_t> entry_at(std::uint64_t offset) const;

  const ElfModule& file_;
  std::optional<PltStubs> stubs_;
  std::unordered_map<std::uint64_t, std::string_view> implementations_;
  FunctionTable named_;
  std::vector<Unwindable> unwindable_;
  LazyFunctions unnamed_;
};

}  // namespace itrace::decode
