// The code of one process at one moment, as a decoder needs it.
#pragma once

#include <intel-pt.h>

#include <memory>
#include <unordered_map>
#include <vector>

#include "lib/pt/instruction_reader.h"
#include "lib/pt/routines.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::decode {

// Addresses that belong to one routine.
struct Site {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
  const Routine* routine = nullptr;
  bool starts_routine = false;
  Bytes code;  // From `start` to the end of the mapping. Empty if it is not available.

  bool contains(std::uint64_t address) const { return address - start < size; }
};

// For one thread: libipt's images and caches cannot be shared. Only code that runs is loaded.
class CodeView {
 public:
  CodeView(const Recording& recording, const SymbolIndex& symbols, RoutineTable& routines);
  CodeView(const CodeView&) = delete;
  CodeView& operator=(const CodeView&) = delete;

  // The image is valid until the next call.
  pt_image* select(const Process& process, Time time);
  // The image reads code slowly until this has been called, which must be outside libipt.
  void settle() {
    if (unloaded_ != nullptr) load();
  }

  // Valid until the next call.
  const Site& site(std::uint64_t address) {
    Entry& entry = sites_[(address ^ address >> 14) % kSites];
    if (entry.space != space_.key() || !entry.site.contains(address)) {
      entry = {space_.key(), find_site(address)};
    }
    return entry.site;
  }

  Instruction instruction(const Site& site, std::uint64_t address, pt_exec_mode mode) {
    const std::uint64_t offset = address - site.start;
    if (offset >= site.code.size()) return {};
    return instructions_.read(site.code.subspan(offset), mode);
  }

  // Null if nothing is mapped there.
  const Segment* segment(std::uint64_t address) const;
  // From `address` to the end of its mapping, or empty.
  Bytes code(std::uint64_t address) const;

 private:
  static constexpr std::size_t kSites = 1 << 13;
  static constexpr std::size_t kMaxImages = 256;

  struct Entry {
    const void* space = nullptr;
    Site site;
  };
  using Image = std::unique_ptr<pt_image, void (*)(pt_image*)>;

  static int read(std::uint8_t* buffer, std::size_t size, const pt_asid* asid, std::uint64_t ip,
                  void* context);
  void load();
  Site find_site(std::uint64_t address);

  const Recording& recording_;
  const SymbolIndex& symbols_;
  RoutineTable& routines_;
  std::unordered_map<const void*, const Routine*> known_routines_;
  std::vector<Entry> sites_{kSites};
  InstructionReader instructions_;
  std::unique_ptr<pt_image_section_cache, void (*)(pt_image_section_cache*)> sections_;
  std::unordered_map<const void*, Image> images_;  // By address space.
  pt_image* image_ = nullptr;
  AddressSpace space_;
  const Segment* unloaded_ = nullptr;
};

}  // namespace itrace::decode
