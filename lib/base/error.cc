#include "lib/base/error.h"

#include <fmt/core.h>

#include <system_error>

namespace itrace {

std::string Error::describe() const { return remedy.empty() ? message : message + "; " + remedy; }

Failure fail(int code, std::string message, std::string remedy) {
  return Failure{Error{code, std::move(message), std::move(remedy)}};
}

Failure fail_errno(int code, std::string_view doing, std::string remedy) {
  return fail(code, fmt::format("{}: {}", doing, std::generic_category().message(code)),
              std::move(remedy));
}

Failure fail_in(std::string_view context, Error error) {
  error.message = fmt::format("{}: {}", context, error.message);
  return fail(std::move(error));
}

}  // namespace itrace
