// From an address in a recording to the symbols that describe it.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "lib/recording/recording.h"
#include "lib/symbols/named_symbols.h"
#include "lib/symbols/runtime.h"
#include "lib/symbols/symbol_cache.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

struct Place {
  const Segment* segment = nullptr;     // Null where nothing is known to be mapped.
  const SymbolFile* symbols = nullptr;  // Null where the code is not available.
  std::uint64_t position = 0;           // What to ask `symbols` about.
  bool is_made = false;                 // The code is in no file.
};

// Holds one SymbolFile for each file of code and the kernel. Safe on any thread.
class SymbolIndex {
 public:
  // `recording`, and `cache` if there is one, must outlive the index.
  explicit SymbolIndex(const Recording& recording, Runtimes runtimes = {},
                       SymbolCache* cache = nullptr);

  const Runtimes& runtimes() const { return runtimes_; }

  // A user address of `process`, where `space` is its address space at the time in question.
  Place user(const Process& process, AddressSpace space, std::uint64_t address,
             Time time = kForever) const;
  // What the process had from that address on, as far as its files and its saved memory say.
  Bytes code(const Process& process, AddressSpace space, std::uint64_t address) const;
  Bytes data(const Process& process, AddressSpace space, std::uint64_t address) const;
  Place kernel(std::uint64_t address) const;
  Place named(const NamedFrame& frame) const { return {frame.segment, &named_, frame.index}; }
  // Null if the file is not available.
  const SymbolFile* of(const CodeFile& file) const;

 private:
  struct Slot {
    std::once_flag opened;
    std::unique_ptr<SymbolFile> own;
    const SymbolFile* symbols = nullptr;
  };

  // A library that is mapped from inside an archive.
  struct Inner {
    std::uint64_t start = 0;
    std::unique_ptr<SymbolFile> symbols;
  };

  const Inner& inner_of(const Segment& segment) const;

  const Recording& recording_;
  const Runtimes runtimes_;
  mutable std::deque<Slot> files_;  // By CodeFile::index().

  SymbolCache* const cache_;
  const NamedSymbols named_;
  std::unique_ptr<SymbolFile> own_kernel_;
  const SymbolFile* kernel_ = nullptr;
  mutable std::mutex inner_mutex_;
  mutable std::map<std::pair<const CodeFile*, std::uint64_t>, Inner> inner_;
};

}  // namespace itrace::decode
