// The little that the privileged side reads of a foreign file: program headers and the build id.
#pragma once

#include "daemon/code/wire.h"
#include "lib/base/error.h"

namespace itrace::code {

// Fills in the answer's segments and build id, from an ELF32 or ELF64 file in this machine's byte
// order. It reads at most about 1 MiB, whatever the headers claim. ENOEXEC if it is no such file.
// An archive that has one on a page not far before `mapped_offset` passes, with nothing filled in.
Result<> read_elf_facts(int fd, std::uint64_t mapped_offset, Answer& answer);

// Fills in the build id from a run of ELF notes that lies at `offset` in its file.
bool read_build_id(Bytes notes, std::uint64_t offset, std::uint64_t alignment, Answer& answer);

}  // namespace itrace::code
