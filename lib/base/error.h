// The one way that failures travel: a cause, what was being done, and what to do about it.
#pragma once

#include <cerrno>
#include <string>
#include <string_view>
#include <tl/expected.hpp>
#include <utility>

namespace itrace {

struct Error {
  int code = 0;  // An errno value. The API adapters derive their status codes from it.
  std::string message;
  std::string remedy;  // May be empty.

  // "message; remedy", for logs and terminals.
  std::string describe() const;
};

template <typename T = void>
using Result = tl::expected<T, Error>;
using Failure = tl::unexpected<Error>;

// A failure whose message is complete as it stands.
Failure fail(int code, std::string message, std::string remedy = {});
inline Failure fail(Error error) { return Failure{std::move(error)}; }

// A failed system call: "DOING: No such file or directory".
Failure fail_errno(int code, std::string_view doing, std::string remedy = {});

// The same failure, with "CONTEXT: " before its message.
Failure fail_in(std::string_view context, Error error);

}  // namespace itrace

// Returns from the calling function if `result` is a failure.
#define ITRACE_CHECK(result)                                    \
  do {                                                          \
    if (auto itrace_result_ = (result); !itrace_result_)        \
      return ::itrace::fail(std::move(itrace_result_.error())); \
  } while (false)

// Declares `name` with the value of `result`, or returns its failure.
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a declarator.
#define ITRACE_TRY(name, result)                                                 \
  auto name##_result_ = (result);                                                \
  if (!name##_result_) return ::itrace::fail(std::move(name##_result_.error())); \
  auto& name = *name##_result_
// NOLINTEND(bugprone-macro-parentheses)
