// Where the code that a perf.data names may be found.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "lib/recording/recording.h"

namespace itrace::decode {

struct MappedFile {
  std::string path;
  std::string build_id;     // In hex. May be empty.
  std::uint64_t inode = 0;  // Zero if the record has none.

  auto operator<=>(const MappedFile&) const = default;
};

struct KernelImage {
  std::string build_id;
  // A symbol and its address, by which symbols from another boot are told apart.
  std::string symbol;
  std::uint64_t address = 0;
};

// This one finds nothing.
class CodeFinder {
 public:
  virtual ~CodeFinder() = default;

  virtual std::vector<CodeFile::Candidate> candidates(const MappedFile& /*file*/,
                                                      Recording& /*recording*/) {
    return {};
  }
  // Sets the recording's kallsyms_path and jit_maps, once it has everything else.
  virtual void find_symbols(const KernelImage& /*kernel*/, Recording& /*recording*/) {}
};

// Looks where perf would, for a file in `folder`: in build-id caches, and then at the recorded
// path if the file there has the recorded build id.
std::unique_ptr<CodeFinder> machine_code_finder(const std::string& folder);

}  // namespace itrace::decode
