// The gRPC adapter: itrace.v1.Recorder, and the standard health and reflection services.
#pragma once

#include "daemon/api/grpc/server.h"

namespace itrace::api {

class Service;

// Serves a call of any of them. A caller with no role is refused before its request is read.
void serve_grpc(Service& service, const std::string& method, const Caller& caller,
                const GrpcCall& call);

}  // namespace itrace::api
