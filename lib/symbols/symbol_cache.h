// Symbols that outlast a recording, for a reader of many that have the same files.
#pragma once

#include <map>
#include <memory>

#include "lib/recording/code_file.h"
#include "lib/symbols/symbol_file.h"

namespace itrace::decode {

// A path must always stand for the same bytes. For one thread.
class SymbolCache {
 public:
  struct Entry {
    std::unique_ptr<CodeFile> file;
    std::unique_ptr<SymbolFile> symbols;
    unsigned idle = 0;
  };

  // The caller fills a new one.
  Entry& use(const std::string& path) {
    Entry& entry = entries_[path];
    entry.idle = 0;
    return entry;
  }
  // Between two recordings. Drops what the last dozen have not used.
  void age() {
    for (auto& [path, entry] : entries_) ++entry.idle;
    std::erase_if(entries_, [](const auto& each) { return each.second.idle > kLongestIdle; });
  }

 private:
  static constexpr unsigned kLongestIdle = 12;

  std::map<std::string, Entry> entries_;
};

}  // namespace itrace::decode
