// The canonical status code of a failure, which gRPC and D-Bus both report.
#pragma once

#include <string_view>

#include "lib/base/error.h"

namespace itrace::api {

struct StatusCode {
  int number;             // As in grpc::StatusCode.
  std::string_view name;  // "NotFound"
};

StatusCode status_code(const Error& error);

}  // namespace itrace::api
