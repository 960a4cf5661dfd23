#include "daemon/api/grpc/methods.h"

#include "daemon/api/grpc/standard.h"
#include "daemon/api/service/service.h"

namespace itrace::api {
namespace {

// Takes the call's one request, still serialised.
using Method = std::function<void(Service&, const Caller&, const GrpcCall&, const std::string&)>;

Failure malformed(const google::protobuf::Message& request) {
  return fail(EINVAL, "the request is not a valid " + request.GetTypeName(),
              "its strings must be UTF-8");
}

template <typename Request, typename Response>
Method method(void (Service::*operation)(const Caller&, const Request&, Reply<Response>)) {
  return [operation](Service& service, const Caller& caller, const GrpcCall& call,
                     const std::string& bytes) {
    Request request;
    if (!request.ParseFromString(bytes)) return call.finish(malformed(request));
    (service.*operation)(caller, request, [call](Result<Response> response) {
      if (!response) return call.finish(fail(response.error()));
      call.finish_with(response->SerializeAsString());
    });
  };
}

// Asks for a message only when the client has taken the one before. The call owns the stream.
template <typename Response>
void pump(const GrpcCall& call, const std::weak_ptr<Stream<Response>>& weak) {
  const auto stream = weak.lock();
  if (!stream) return;
  stream->next([call, weak](Result<std::optional<Response>> next) {
    if (!next) return call.finish(fail(next.error()));
    if (!*next) return call.finish({});
    call.write((*next)->SerializeAsString(), [call, weak] { pump(call, weak); });
  });
}

template <typename Request, typename Response>
Method method(StreamResult<Response> (Service::*operation)(const Caller&, const Request&)) {
  return [operation](Service& service, const Caller& caller, const GrpcCall& call,
                     const std::string& bytes) {
    Request request;
    if (!request.ParseFromString(bytes)) return call.finish(malformed(request));
    const auto stream = (service.*operation)(caller, request);
    if (!stream) return call.finish(fail(stream.error()));
    call.open(*stream, [call, weak = std::weak_ptr{*stream}] { pump(call, weak); });
  };
}

const std::map<std::string, Method>& recorder_methods() {
  static const std::map<std::string, Method> methods{
      {"/itrace.v1.Recorder/GetStatus", method(&Service::get_status)},
      {"/itrace.v1.Recorder/TakeSnapshot", method(&Service::take_snapshot)},
      {"/itrace.v1.Recorder/ListSnapshots", method(&Service::list_snapshots)},
      {"/itrace.v1.Recorder/ListBugs", method(&Service::list_bugs)},
      {"/itrace.v1.Recorder/GetSnapshot", method(&Service::get_snapshot)},
      {"/itrace.v1.Recorder/DownloadSnapshot", method(&Service::download_snapshot)},
      {"/itrace.v1.Recorder/DeleteSnapshot", method(&Service::delete_snapshot)},
      {"/itrace.v1.Recorder/PinSnapshot", method(&Service::pin_snapshot)},
      {"/itrace.v1.Recorder/Pause", method(&Service::pause)},
      {"/itrace.v1.Recorder/Resume", method(&Service::resume)},
      {"/itrace.v1.Recorder/Lend", method(&Service::lend)},
      {"/itrace.v1.Recorder/AddTrigger", method(&Service::add_trigger)},
      {"/itrace.v1.Recorder/ListTriggers", method(&Service::list_triggers)},
      {"/itrace.v1.Recorder/RemoveTrigger", method(&Service::remove_trigger)},
      {"/itrace.v1.Recorder/Watch", method(&Service::watch)},
  };
  return methods;
}

}  // namespace

void serve_grpc(Service& service, const std::string& method, const Caller& caller,
                const GrpcCall& call) {
  if (caller.roles.empty()) return call.finish(service.admit(caller, "call", std::nullopt));
  const auto found = recorder_methods().find(method);
  if (found == recorder_methods().end()) {
    if (serve_standard_method(service, method, caller, call)) return;
    return call.finish(fail(ENOSYS, "this daemon has no method " + method));
  }
  call.read([&service, &run = found->second, caller, call](std::optional<std::string> request) {
    if (!request) return call.finish(fail(EINVAL, "the call has no request"));
    run(service, caller, call, *request);
  });
}

}  // namespace itrace::api
