// What an ELF file's headers say.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/bytes.h"

namespace itrace::decode {

struct ElfLayout {
  struct Load {
    std::uint64_t address = 0;
    std::uint64_t file_offset = 0;
    std::uint64_t file_size = 0;
    bool executable = false;
    bool writable = false;
    std::uint64_t memory_size = 0;
  };
  struct Section {
    std::string_view name;  // These two point into the file.
    Bytes content;
    std::uint64_t address = 0;
    std::uint32_t type = 0;
  };

  // Empty for anything that is not ELF.
  static ElfLayout of(Bytes file, std::size_t most_loads = 256);

  // Null if there is none.
  const Section* section(std::string_view name) const;

  std::vector<Load> loads;         // By address.
  std::vector<Section> sections;   // At most 256.
  std::string build_id;            // In hex. May be empty.
  std::uint64_t unwind_index = 0;  // The address of .eh_frame_hdr, or zero.
  std::uint64_t unwind_table = 0;  // That of .eh_frame, if there is no such index.
  std::uint64_t entry = 0;
  // The addresses of the dynamic section and the program headers, or zero.
  std::uint64_t dynamic = 0;
  std::uint64_t headers = 0;
  std::size_t header_count = 0;
  std::string_view interpreter;
  bool is_64_bit = true;
};

// Older perf files pad every id to 20 bytes with zeros. An empty id equals none.
bool same_build_id(std::string_view one, std::string_view other);

}  // namespace itrace::decode
