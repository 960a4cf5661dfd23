// gRPC's standard health and reflection services. The library's own versions check no role, and
// need the thread pools that GrpcServer avoids.
#pragma once

#include "daemon/api/grpc/server.h"

namespace itrace::api {

class Service;

// False if `method` belongs to neither.
bool serve_standard_method(Service& service, const std::string& method, const Caller& caller,
                           const GrpcCall& call);

}  // namespace itrace::api
