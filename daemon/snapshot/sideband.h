// The records that tell a reader of perf.data who ran what. The kernel's own were drained long
// ago, so they are made anew from the process table.
#pragma once

#include <string>

#include "daemon/snapshot/code_plan.h"

namespace itrace {

// The event id in perf.data of the records made here. The kernel's ids count up from 1.
inline constexpr std::uint64_t kSidebandId = std::uint64_t{1} << 48;

// FORK, COMM, MMAP2 and EXIT records for one program and these threads of it. Without `code`, the
// mappings are left out.
void describe_process(const Process& process, const std::set<std::int32_t>& tids, bool needs_code,
                      const CodePlan* code, std::string& out);

// MMAP records for the kernel and its modules.
void describe_kernel(std::uint64_t text_address, std::string& out);

}  // namespace itrace
