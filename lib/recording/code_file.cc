#include "lib/recording/code_file.h"

#include <utility>

#include "lib/base/scratch.h"
#include "lib/recording/elf_layout.h"

namespace itrace::decode {

CodeFile::CodeFile(std::uint32_t index, std::string path, std::string build_id,
                   std::vector<Candidate> candidates)
    : index_(index),
      path_(std::move(path)),
      build_id_(std::move(build_id)),
      candidates_(std::move(candidates)) {}

bool CodeFile::anonymous() const {
  for (const char* prefix :
       {"//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[heap]", "[stack", "[anon", "/memfd:"}) {
    if (path_.starts_with(prefix)) return build_id_.empty();
  }
  return path_.empty();
}

const std::string& CodeFile::local_path() const {
  std::call_once(located_, [this] { locate(); });
  return local_path_;
}

Bytes CodeFile::bytes() const {
  std::call_once(located_, [this] { locate(); });
  return mapping_.bytes();
}

void CodeFile::locate() const {
  for (const Candidate& candidate : candidates_) {
    auto mapping = map_regular_file(candidate.path);
    if (!mapping || mapping->size() == 0) continue;
    if (candidate.check_build_id &&
        !same_build_id(ElfLayout::of(mapping->bytes()).build_id, build_id_)) {
      continue;
    }
    local_path_ = candidate.path;
    mapping_ = std::move(*mapping);
    return;
  }
}

}  // namespace itrace::decode
