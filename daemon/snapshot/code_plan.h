// Which code files a snapshot carries, and the name that each goes by in perf.data.
#pragma once

#include <map>
#include <vector>

#include "daemon/snapshot/history.h"

namespace itrace {

// How the MMAP2 records name a file. With neither field, it has no name but its path.
struct CodeName {
  std::string build_id;
  std::uint64_t inode = 0;
  const SavedCode* code = nullptr;
};

struct CodeFileToStore {
  CodeHandle code;
  std::string name;  // Inside the snapshot.
  // If set, the file is a private copy with this in place of its build id, and not a link.
  std::string new_build_id;
};

struct CodePlan {
  std::unordered_map<const CodeFile*, CodeName> names;
  std::vector<CodeFileToStore> files;
  std::vector<v1::Code> saved;
  std::vector<v1::MissingCode> missing;
  std::string vdso_build_id;
  std::string kernel_build_id;
};

// perf finds code by build id, and anybody can give a program another's. Files that differ
// therefore never share an id in a snapshot: the one that root owns keeps it, and any other gets
// an id made from its content.
CodePlan plan_code(const SnapshotInput& input, const History& history);

// Whether a mapping is the 64-bit vdso, which is the only one that is saved.
bool is_saved_vdso(const Region& region);

}  // namespace itrace
