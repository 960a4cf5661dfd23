// One ELF file and its separate debug file, opened with libdwfl. For one thread at a time.
#pragma once

#include <elfutils/libdwfl.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/base/bytes.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"
#include "lib/symbols/frame_rule.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

// Its addresses are those that the file was linked at.
class ElfModule {
 public:
  static Result<std::unique_ptr<ElfModule>> open(UniqueFd fd, std::string mapped_path,
                                                 DebugSearch search);
  ElfModule(const ElfModule&) = delete;
  ElfModule& operator=(const ElfModule&) = delete;
  ~ElfModule();

  Dwfl_Module* module() const { return module_; }
  Elf* elf() const { return elf_; }
  const std::string& mapped_path() const { return mapped_path_; }

  // These four are safe on any thread. The first two are null outside the executable segments.
  std::optional<std::uint64_t> offset_of(std::uint64_t address) const;
  std::optional<std::uint64_t> address_of(std::uint64_t offset) const;
  // The file's bytes from `address` to the end of their segment, unless that has such flags.
  Bytes bytes_at(std::uint64_t address, std::uint32_t unless = 0) const;
  // The address of .eh_frame_hdr, or zero.
  std::uint64_t unwind_index() const { return unwind_index_; }

  std::optional<FrameRule> frame_rule(std::uint64_t address) const;
  // Null if there is none.
  Dwarf* dwarf(Dwarf_Addr& bias);

 private:
  ElfModule(std::string mapped_path, DebugSearch search);
  static int find_debug_file(Dwfl_Module* module, void** self, const char* name, Dwarf_Addr base,
                             const char* file, const char* link, GElf_Word crc, char** found);
  std::vector<std::string> debug_candidates(const char* link) const;
  bool belongs(int fd, GElf_Word crc) const;

  std::string mapped_path_;
  DebugSearch search_;
  std::string search_path_;
  char* search_path_pointer_ = nullptr;
  Dwfl_Callbacks callbacks_{};
  Dwfl* session_ = nullptr;
  Dwfl_Module* module_ = nullptr;
  Elf* elf_ = nullptr;
  Bytes image_;
  std::vector<GElf_Phdr> segments_;
  std::uint64_t unwind_index_ = 0;
  mutable std::optional<bool> has_debug_frame_;
  bool looked_for_dwarf_ = false;
  std::string inflated_;
  Elf* inflated_elf_ = nullptr;
  Dwarf* inflated_dwarf_ = nullptr;
};

}  // namespace itrace::decode
