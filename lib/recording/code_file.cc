#include "lib/recording/code_file.h"

#include <utility>

#include <sys/mman.h>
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

std::string CodeFile::openable_path(std::uint64_t offset, std::uint64_t size) const {
  if (::access(local_path().c_str(), R_OK) == 0) return local_path();
  const std::lock_guard lock{copy_mutex_};
  if (!copy_) copy_.reset(::memfd_create("itrace-code", MFD_CLOEXEC));
  if (!copied_.contains({offset, size})) {
    if (!write_all_at(copy_.get(), bytes().subspan(offset, size), offset)) return {};
    copied_.emplace(offset, size);
  }
  return "/proc/self/fd/" + std::to_string(copy_.get());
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
