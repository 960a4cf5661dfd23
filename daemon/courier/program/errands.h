// What the courier can be sent on. Each fails with EAGAIN if it is worth another try.
#pragma once

#include "itrace/state/courier.pb.h"
#include "lib/base/error.h"

namespace itrace::courier {

// `authorities` is PEM, or empty for the system's.
Result<> notify(const state::Errand& errand, const std::string& authorities);
Result<> upload(const state::Errand& errand, const std::string& authorities);

// The content of a file that the daemon opens.
Result<std::string> read_setting(const std::string& name);

}  // namespace itrace::courier
