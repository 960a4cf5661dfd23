// The signal that a crash began with, and the sentences that explain it.
#pragma once

#include "lib/analysis/inquiry.h"

namespace itrace::analysis {

// Lower addresses come from a null pointer.
inline constexpr std::uint64_t kNullRegion = 0x10000;

struct Cause {
  const Sample* sample;  // Null for a crash that a hook reported.
  int signal;
  int code;
  const v1::SignalDetails& details;
};

// The manifest's fault, unless the stack shows that the thread had recovered from it.
const v1::Fault* confirmed_fault(Inquiry& inquiry, const v1::Trigger& trigger);

// All that add_diagnosis() sets.
void copy_diagnosis(const Report& from, Report& to);

// For SIGSEGV and SIGBUS. Empty if there is nothing to add to the signal's meaning. It sets the
// report's fault address.
std::string explain_access(const Inquiry& inquiry, const Cause& cause, Report& report);
// Empty unless a trace shows where the pointer of a bad access came from.
std::string explain_origin(Inquiry& inquiry, const Sample& fault, std::uint64_t fault_address);
// Empty unless the thread is inside abort.
std::string explain_abort(Inquiry& inquiry, const Sample& sample);

}  // namespace itrace::analysis
