// The symbols of a file with Go in it, stripped or not.
#pragma once

#include <mutex>
#include <unordered_map>

#include "lib/recording/elf_layout.h"
#include "lib/runtimes/go/table.h"
#include "lib/symbols/frame_rule.h"
#include "lib/symbols/function_table.h"

namespace itrace::decode {

inline constexpr std::string_view kGoLanguage = "go";

// What is not Go in the file is left to its ELF symbols.
class GoSymbols final : public SymbolFile {
 public:
  // `file` must outlive it.
  GoSymbols(Bytes file, ElfLayout layout, std::unique_ptr<SymbolFile> elf);

  const Function* find(std::uint64_t position) const override;
  const std::vector<SourceFrame>& source(std::uint64_t position) const override;
  const FrameRule* frame_rule(std::uint64_t position) const override;
  std::optional<std::uint64_t> linked_address(std::uint64_t position) const override;
  std::optional<std::uint64_t> position_of(std::string_view symbol) const override {
    return elf_->position_of(symbol);
  }
  bool is_entry(std::uint64_t position) const override { return elf_->is_entry(position); }
  Bytes constants_at(std::uint64_t address) const override { return elf_->constants_at(address); }

  struct Type {
    int kind = 0;  // A reflect.Kind.
    std::uint64_t size = 0;
    std::string_view name;
  };
  // Null unless one of the file's types can be at that linked address.
  std::optional<Type> type_at(std::uint64_t address) const;
  // The compiler has made it, as for a go statement, and Go leaves it out of its own stacks.
  bool is_wrapper(std::uint64_t position) const;

 private:
  Bytes bytes_at(std::uint64_t address) const;
  std::uint64_t pointer_at(std::uint64_t address) const;
  bool try_module(std::uint64_t address);
  std::optional<std::size_t> index_of(std::uint64_t position) const;

  Bytes file_;
  ElfLayout layout_;
  std::unique_ptr<SymbolFile> elf_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> relocations_;  // By address.
  std::optional<GoTable> table_;
  std::uint64_t types_ = 0;
  std::uint64_t types_end_ = 0;
  std::optional<std::uint8_t> wrapper_role_;
  LazyFunctions functions_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::uint64_t, std::vector<SourceFrame>> sources_;
  mutable std::unordered_map<std::uint64_t, FrameRule> rules_;
};

}  // namespace itrace::decode
