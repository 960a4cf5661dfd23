// Keeps a process's chain of regions short.
#pragma once

#include "daemon/process/process.h"

namespace itrace {

// Replaces the chain with copies of `kept`, which may point into it.
void rebuild_regions(Process& process, const std::vector<const Region*>& kept);

// The regions of a process, without those that one made before `since_ns` had covered.
std::vector<const Region*> visible_regions(const Process& process, std::uint64_t since_ns);

// Whether a mapping of this kind may be a JIT compiler's, which makes thousands.
bool may_be_compiled(std::uint64_t inode, std::string_view path);

// A JIT maps its jitdump file as code, only so that recorders learn the path.
bool is_jit_dump(std::string_view path);
// The process's own, and not one that it has inherited. Empty if it has none.
std::string jit_dump_of(const Process& process);

bool is_anonymous(std::uint64_t inode, std::string_view path);
// Whether new anonymous memory lies exactly where a file's code is, or on its whole huge pages.
// Loaders copy code so, and the file then still describes it.
bool is_moved_code(const Process& process, const Region& region);

// Such regions say only that there is code. Once there are many, this joins them across their
// smallest gaps. One that shares an address with a program or library stays as it is.
void merge_compiled_regions(Process& process);

}  // namespace itrace
