#include "daemon/api/grpc/standard.h"

#include <google/protobuf/descriptor.pb.h>

#include "daemon/api/service/service.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1/reflection.pb.h"

namespace itrace::api {
namespace {

namespace health = grpc::health::v1;
namespace reflection = grpc::reflection::v1;
using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;

constexpr int kNotFound = 5;
constexpr const char* kRecorder = "itrace.v1.Recorder";

// The status comes from the loop, so a recorder that hangs does not pass for healthy.
void serve_health(Service& service, const Caller& caller, const GrpcCall& call, bool watch) {
  call.read([&service, caller, call, watch](const std::optional<std::string>& bytes) {
    health::HealthCheckRequest request;
    if (!bytes || !request.ParseFromString(*bytes)) {
      return call.finish(fail(EINVAL, "the call has no valid request"));
    }
    const bool known = request.service().empty() || request.service() == kRecorder;
    service.get_status(caller, {}, [call, known, watch](const Result<v1::Status>& status) {
      if (!status) return call.finish(fail(status.error()));
      if (!known && !watch) return call.finish(fail(ENOENT, "there is no such service"));
      health::HealthCheckResponse response;
      response.set_status(known ? health::HealthCheckResponse::SERVING
                                : health::HealthCheckResponse::SERVICE_UNKNOWN);
      if (!watch) return call.finish_with(response.SerializeAsString());
      call.write(response.SerializeAsString(), [] {});  // It cannot change while the call lasts.
    });
  });
}

void add_with_imports(const FileDescriptor& file, std::set<const FileDescriptor*>& added,
                      reflection::FileDescriptorResponse& response) {
  if (!added.insert(&file).second) return;
  google::protobuf::FileDescriptorProto proto;
  file.CopyTo(&proto);
  response.add_file_descriptor_proto(proto.SerializeAsString());
  for (int index = 0; index < file.dependency_count(); ++index) {
    add_with_imports(*file.dependency(index), added, response);
  }
}

reflection::ServerReflectionResponse reflect(const reflection::ServerReflectionRequest& request) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  reflection::ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const char* name :
         {kRecorder, "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"}) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
    return response;
  }
  const std::string& extended = request.all_extension_numbers_of_type();
  if (!extended.empty() && pool.FindMessageTypeByName(extended) != nullptr) {
    response.mutable_all_extension_numbers_response()->set_base_type_name(extended);
    return response;
  }
  const FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file == nullptr) {
    response.mutable_error_response()->set_error_code(kNotFound);
    response.mutable_error_response()->set_error_message("no such file, symbol or extension");
    return response;
  }
  std::set<const FileDescriptor*> added;
  add_with_imports(*file, added, *response.mutable_file_descriptor_response());
  return response;
}

void serve_reflection(Service& service, const Caller& caller, const GrpcCall& call) {
  call.read([&service, caller, call](const std::optional<std::string>& bytes) {
    if (!bytes) return call.finish({});
    if (auto admitted = service.admit(caller, "reflect", std::nullopt); !admitted) {
      return call.finish(std::move(admitted));
    }
    reflection::ServerReflectionRequest request;
    if (!request.ParseFromString(*bytes)) return call.finish(fail(EINVAL, "malformed request"));
    call.write(reflect(request).SerializeAsString(),
               [&service, caller, call] { serve_reflection(service, caller, call); });
  });
}

}  // namespace

bool serve_standard_method(Service& service, const std::string& method, const Caller& caller,
                           const GrpcCall& call) {
  if (method == "/grpc.health.v1.Health/Check" || method == "/grpc.health.v1.Health/Watch") {
    serve_health(service, caller, call, method.ends_with("Watch"));
    return true;
  }
  // The two versions have the same messages.
  if (method == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
      method == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
    serve_reflection(service, caller, call);
    return true;
  }
  return false;
}

}  // namespace itrace::api
