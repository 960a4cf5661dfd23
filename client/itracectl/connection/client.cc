#include "client/itracectl/connection/client.h"

#include <fmt/core.h>
#include <grpc/grpc.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>

#include <atomic>
#include <thread>

#include "client/itracectl/connection/client_setup.h"
#include "itrace/v1/recorder.grpc.pb.h"
#include "lib/base/text.h"

namespace itrace::ctl {
namespace {

using Stub = v1::Recorder::Stub;

constexpr int kMaxResponseBytes = 128 * kMiB;
constexpr int kConnectTimeoutMs = 10'000;
constexpr int kKeepaliveMs = 20'000;
constexpr std::uint32_t kPageSize = 1000;

void start_grpc() {
  static const bool started = [] {
    // Its messages repeat ours, less clearly. GRPC_VERBOSITY brings them back.
    if (std::getenv("GRPC_VERBOSITY") == nullptr) {  // NOLINT(concurrency-mt-unsafe): never set.
      ::gpr_set_log_function([](gpr_log_func_args* /*entry*/) {});
    }
    ::grpc_init();  // Never undone, which saves waiting for its threads at exit.
    return true;
  }();
  std::ignore = started;
}

Result<std::shared_ptr<grpc::Channel>> open_channel(const Globals& globals) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxResponseBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (globals.hosts.empty()) {
    ITRACE_TRY(socket, connect_unix(globals.socket, globals.timeout));
    start_grpc();
    return grpc::CreateCustomInsecureChannelFromFd("localhost", socket.release(), arguments);
  }
  ITRACE_CHECK(check_host(globals.hosts.front()));
  ITRACE_TRY(files, load_client_certificates(globals));
  start_grpc();
  // A proxy for the web is not meant for the machines next door; grpc_proxy still counts.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY,
                   std::getenv("grpc_proxy") != nullptr);  // NOLINT(concurrency-mt-unsafe)
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  arguments.SetInt(GRPC_ARG_DNS_ARES_QUERY_TIMEOUT_MS, kConnectTimeoutMs);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel("dns:///" + globals.hosts.front(),
                                   grpc::SslCredentials({files.ca, files.key, files.certificate}),
                                   arguments);
}

// gRPC wraps the cause of a failed connection in several prefixes.
Failure connection_failure(const Globals& globals, std::string cause) {
  for (const std::string_view prefix : {"last error: ", "UNKNOWN: ", "UNAVAILABLE: "}) {
    const std::size_t at = cause.find(prefix);
    if (at != std::string::npos) cause.erase(0, at + prefix.size());
  }
  if (globals.hosts.empty()) {
    return fail(ECONNRESET, fmt::format("the daemon closed the connection ({})", cause),
                "see its log, with journalctl -u itraced");
  }
  const auto mentions = [&](const char* text) { return cause.find(text) != std::string::npos; };
  const char* remedy = "check that the host is up, and its [remote] listen";
  if (mentions("Peer name")) {
    remedy = "use a name that the host's certificate has";
  } else if (mentions("andshake") && mentions("Ssl")) {
    remedy = "check that --ca signed the host's certificate, and that it has not expired";
  } else if (mentions("Socket closed") || mentions("reset by peer") || mentions("Broken pipe")) {
    remedy = "if the daemon is running, check that its client_ca signed your certificate";
  }
  return fail(ECONNRESET, fmt::format("no connection ({})", cause), remedy);
}

}  // namespace

struct Client::Impl {
  Result<> outcome(const grpc::Status& status) const {
    const std::string& message = status.error_message();
    switch (status.error_code()) {
      case grpc::OK:
        return {};
      case grpc::INVALID_ARGUMENT:
        return wrong_usage(message);
      case grpc::NOT_FOUND:
        return fail(ENOENT, message);
      case grpc::PERMISSION_DENIED:
        return fail(EACCES, "permission denied: " + message);
      case grpc::RESOURCE_EXHAUSTED:
        return fail(EAGAIN, message);
      case grpc::OUT_OF_RANGE:
        return fail(ERANGE, message);
      case grpc::DEADLINE_EXCEEDED:
        return fail(ETIMEDOUT, "the daemon did not answer in " + format_duration(globals.timeout),
                    "see its log, or raise --timeout");
      case grpc::CANCELLED:
        return fail(ECONNRESET, "the daemon ended the call", "see its log");
      case grpc::UNAVAILABLE:
        return connection_failure(globals, message);
      default:
        return fail(EIO, message);
    }
  }

  template <typename Request, typename Response>
  Result<Response> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                     Response*),
                        const Request& request, Duration extra_time = {}) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + globals.timeout + extra_time);
    Response response;
    ITRACE_CHECK(outcome((*stub.*method)(&context, request, &response)));
    return response;
  }

  template <typename Message>
  Result<> drain(grpc::ClientContext& context, grpc::ClientReader<Message>& reader,
                 const std::function<Result<>(const Message&)>& received) const {
    for (Message message; reader.Read(&message);) {
      if (auto taken = received(message); !taken) {
        context.TryCancel();
        return taken;
      }
    }
    return outcome(reader.Finish());
  }

  Globals globals;
  std::string host;
  std::unique_ptr<Stub> stub;
};

Client::Client(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Client::Client(Client&& other) noexcept = default;
Client::~Client() = default;

Result<Client> Client::connect(const Globals& globals) {
  if (globals.hosts.size() > 1) return wrong_usage("this command takes one --host");
  if (!globals.store.empty())
    return wrong_usage("this command needs a daemon",
                       "--store is for list, info, get, show, export, debug and perf");
  Client client{std::make_unique<Impl>()};
  client.impl_->globals = globals;
  if (!globals.hosts.empty()) client.impl_->host = globals.hosts.front();
  ITRACE_CHECK(client.reconnect());
  return client;
}

Result<> Client::reconnect() {
  ITRACE_TRY(channel, open_channel(impl_->globals));
  impl_->stub = v1::Recorder::NewStub(channel);
  return {};
}

const std::string& Client::host() const { return impl_->host; }

Result<v1::Status> Client::status() { return impl_->call(&Stub::GetStatus, {}); }

Result<v1::Snapshot> Client::take(v1::TakeSnapshotRequest request) {
  request.set_whole(true);
  return impl_->call(&Stub::TakeSnapshot, request, std::chrono::seconds{request.after().seconds()});
}

Result<v1::ListSnapshotsResponse> Client::list(v1::ListSnapshotsRequest request) {
  v1::ListSnapshotsResponse all;
  request.set_page_size(kPageSize);
  while (true) {
    ITRACE_TRY(page, impl_->call(&Stub::ListSnapshots, request));
    all.mutable_snapshots()->MergeFrom(page.snapshots());
    if (page.next_page_token().empty() || page.next_page_token() == request.page_token()) {
      return all;
    }
    request.set_page_token(page.next_page_token());
  }
}

Result<v1::ListBugsResponse> Client::list_bugs(const v1::ListBugsRequest& request) {
  return impl_->call(&Stub::ListBugs, request);
}

Result<v1::Snapshot> Client::get(const std::string& id) {
  v1::GetSnapshotRequest request;
  request.set_id(valid_utf8(id));
  request.set_whole(true);
  return impl_->call(&Stub::GetSnapshot, request);
}

Result<v1::DeleteSnapshotResponse> Client::remove(const std::string& id) {
  v1::DeleteSnapshotRequest request;
  request.set_id(valid_utf8(id));
  return impl_->call(&Stub::DeleteSnapshot, request);
}

Result<v1::Snapshot> Client::pin(const std::string& id, bool pinned) {
  v1::PinSnapshotRequest request;
  request.set_id(valid_utf8(id));
  request.set_pinned(pinned);
  return impl_->call(&Stub::PinSnapshot, request);
}

Result<v1::Status> Client::pause(const v1::PauseRequest& request) {
  return impl_->call(&Stub::Pause, request);
}

Result<v1::Status> Client::resume() { return impl_->call(&Stub::Resume, {}); }

Result<v1::TriggerStatus> Client::add_trigger(const v1::AddTriggerRequest& request) {
  return impl_->call(&Stub::AddTrigger, request);
}

Result<v1::ListTriggersResponse> Client::list_triggers() {
  return impl_->call(&Stub::ListTriggers, {});
}

Result<v1::RemoveTriggerResponse> Client::remove_trigger(const std::string& name) {
  v1::RemoveTriggerRequest request;
  request.set_name(valid_utf8(name));
  return impl_->call(&Stub::RemoveTrigger, request);
}

Result<> Client::download(const v1::DownloadSnapshotRequest& request,
                          const std::function<Result<>(const v1::SnapshotChunk&)>& received) {
  ITRACE_CHECK(status());  // A download has no deadline, so this is where --timeout applies.
  grpc::ClientContext context;
  return impl_->drain(context, *impl_->stub->DownloadSnapshot(&context, request), received);
}

Result<> Client::watch(const std::function<void()>& ready,
                       const std::function<Result<>(const v1::Event&)>& received) {
  // A refusal ends the wait for headers too, so only this call can tell that the daemon is there.
  ITRACE_CHECK(list_triggers());
  grpc::ClientContext context;
  const auto reader = impl_->stub->Watch(&context, {});
  reader->WaitForInitialMetadata();
  ready();
  return impl_->drain(context, *reader, received);
}

Result<> Client::lend(const std::function<void(const v1::LendResponse&)>& borrower,
                      const std::function<void()>& lost) {
  ITRACE_CHECK(status());  // The loan has no deadline, so this is where --timeout applies.
  grpc::ClientContext context;
  const auto reader = impl_->stub->Lend(&context, {});
  v1::LendResponse response;
  if (!reader->Read(&response)) {
    ITRACE_CHECK(impl_->outcome(reader->Finish()));
    return fail(EIO, "the daemon ended the loan before it began");
  }
  std::atomic<bool> returned = false;
  std::thread listener{[&] {
    for (v1::LendResponse more; reader->Read(&more);) {
    }
    if (!returned) lost();
  }};
  borrower(response);
  returned = true;
  context.TryCancel();
  listener.join();
  return {};
}

}  // namespace itrace::ctl
