// A helper's side of its talk with the daemon.
#pragma once

#include <functional>
#include <string>

#include "lib/base/fd.h"

namespace itrace::helper {

// ENOENT if the daemon has no such file for this question.
Result<UniqueFd> ask_for(const std::string& name);
// The daemon remembers it, should this process die.
Result<> turn_to(const std::string& subject);

// The whole of a helper's main(). `answer` gets the question's file, and fails with EAGAIN if it is
// worth asking again.
int serve(const char* program, const std::function<Result<>()>& confine,
          const std::function<Result<std::string>(int question)>& answer);

}  // namespace itrace::helper
