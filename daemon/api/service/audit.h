// The log of who took, read or changed what.
#pragma once

#include <string>

#include "daemon/api/service/caller.h"

namespace itrace::api {

// `action` is a word for the journal's ITRACE_ACTION field, and `deed` completes a sentence that
// starts with the caller's name: "deleted snapshot 20260131-142530-1a2b3c".
void audit(const Caller& caller, std::string_view action, std::string_view deed);

// A request that was refused or failed. At most 10 a second are logged for one identity.
void audit_failure(const Caller& caller, std::string_view action, const Error& error);

}  // namespace itrace::api
