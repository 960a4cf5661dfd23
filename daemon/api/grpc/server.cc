#include "daemon/api/grpc/server.h"

#include <absl/synchronization/mutex.h>
#include <google/protobuf/stubs/logging.h>
#include <grpc/grpc_security.h>
#include <grpcpp/alarm.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>
#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "daemon/api/grpc/certificates.h"
#include "daemon/api/service/limits.h"
#include "daemon/api/service/status_code.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace::api {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxBufferBytes = 64 * kMiB;
constexpr std::size_t kMaxStatusText = 2000;  // Clients refuse more than 8 KiB of trailers.
constexpr int kMaxStreamsPerConnection = 256;

// Every tag on the completion queue is one of these, and is deleted once it has run.
using Completion = std::function<void(bool ok)>;

void* tag(Completion completion) { return new Completion{std::move(completion)}; }

constexpr int in_ms(std::chrono::milliseconds time) { return static_cast<int>(time.count()); }

grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice{bytes};
  return {&slice, 1};
}

grpc::Status to_status(const Result<>& outcome) {
  if (outcome) return grpc::Status::OK;
  return {static_cast<grpc::StatusCode>(status_code(outcome.error()).number),
          printable(outcome.error().describe().substr(0, kMaxStatusText))};
}

GrpcPeer peer_of(const grpc::GenericServerContext& context) {
  GrpcPeer peer{context.peer(), {}};
  std::string& address = peer.address;
  if (address.starts_with("ipv")) address.erase(0, address.find(':') + 1);
  if (address.starts_with("%5B")) address.replace(0, 3, "[");
  if (const auto at = address.find("%5D"); at != std::string::npos) address.replace(at, 3, "]");
  if (const auto authentication = context.auth_context()) {
    for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
      for (const auto& name : authentication->FindPropertyValues(property)) {
        if (!name.empty()) peer.names.emplace_back(name.data(), name.size());
      }
    }
  }
  return peer;
}

// Anybody who can connect can make these libraries complain, so their logs get a rate limit.
void adopt_library_logs() {
  static RateLimiter rate{1, 20};
  ::gpr_set_log_function([](gpr_log_func_args* entry) {
    if (rate.allow("grpc")) log::warn("gRPC: {}", entry->message);
  });
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel, const char*, int, const std::string& message) {
        if (rate.allow("protobuf")) log::warn("protobuf: {}", message);
      });
}

// Mutual TLS that asks for the current certificates at each handshake. Only gRPC's C API can.
class RenewableCredentials final : public grpc::ServerCredentials {
 public:
  explicit RenewableCredentials(Certificates& certificates) : certificates_(certificates) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    grpc_server_credentials* credentials = ::grpc_ssl_server_credentials_create_with_options(
        ::grpc_ssl_server_credentials_create_options_using_config_fetcher(
            GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY, fetch, this));
    const int port = ::grpc_server_add_http2_port(server, address.c_str(), credentials);
    ::grpc_server_credentials_release(credentials);
    return port;
  }

  // gRPC calls this under a lock of its own.
  static grpc_ssl_certificate_config_reload_status fetch(
      void* data, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<RenewableCredentials*>(data);
    const auto pem = self.certificates_.current();
    if (pem == self.in_use_) return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    self.in_use_ = pem;
    const grpc_ssl_pem_key_cert_pair pair{pem->key.c_str(), pem->certificate.c_str()};
    *config = ::grpc_ssl_server_certificate_config_create(pem->client_ca.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  Certificates& certificates_;
  std::shared_ptr<const PemFiles> in_use_;
};

void set_limits(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  builder.SetResourceQuota(grpc::ResourceQuota{}.Resize(kMaxBufferBytes));
  // Requests are tiny, and a compressed one could grow past every limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxStreamsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, in_ms(5min));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
}

void set_network_limits(grpc::ServerBuilder& builder) {
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, in_ms(20s));
  // Calls in progress go on, but new ones need a new handshake, with a certificate still valid.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, in_ms(1h));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, in_ms(30s));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, in_ms(30s));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, in_ms(5s));
}

}  // namespace

// Everything but start(), the destructor and the overrides runs on the server's thread.
class GrpcServerImpl final : public GrpcServer {
 public:
  struct Call {
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer incoming;
    GrpcPeer peer;
    std::set<Role> roles;
    Quota::Slot slot;
    std::shared_ptr<void> resource;
    std::optional<Clock::time_point> waiting_since;  // For the client.
  };
  using CallPtr = std::shared_ptr<Call>;

  explicit GrpcServerImpl(Hooks hooks)
      : hooks_(std::move(hooks)), mailbox_([this](Task task) { deliver(std::move(task)); }) {}

  ~GrpcServerImpl() override {
    if (!thread_.joinable()) return;
    server_->Shutdown(std::chrono::system_clock::now());  // Returns once no call is left.
    mailbox_.post([this] {
      mailbox_.close();
      stall_alarm_.Cancel();
      queue_->Shutdown();
    });
    thread_.join();
  }

  Result<> start(const std::string& thread_name, Certificates* certificates) {
    grpc::ServerBuilder builder;
    set_limits(builder);
    if (certificates != nullptr) {
      set_network_limits(builder);
      credentials_ = std::make_shared<RenewableCredentials>(*certificates);
      acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
          grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials_);
    }
    builder.RegisterAsyncGenericService(&service_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) return fail(EIO, "gRPC did not start", "see its messages in the log");
    await_call();
    thread_ = std::thread{[this] { run(); }};
    ::pthread_setname_np(thread_.native_handle(), thread_name.c_str());
    return {};
  }

  void add_connection(UniqueFd socket) override {
    mailbox_.post([this, owned = std::make_shared<UniqueFd>(std::move(socket))] {
      if (!acceptor_) return grpc::AddInsecureChannelFromFd(server_.get(), owned->release());
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters parameters;
      parameters.fd = owned->release();
      acceptor_->HandleNewConnection(&parameters);
    });
  }

  void recheck_callers() override {
    mailbox_.post([this] {
      for (const auto& [key, call] : calls_) {
        const auto now = hooks_.identify(call->peer);
        if (!now || !std::includes(now->roles.begin(), now->roles.end(), call->roles.begin(),
                                   call->roles.end())) {
          call->context.TryCancel();
        }
      }
    });
  }

  // Runs `operation` if the call is still in progress.
  void with_call(std::uint64_t key, const std::function<void(const CallPtr&)>& operation) {
    if (const auto found = calls_.find(key); found != calls_.end()) operation(found->second);
  }

  // The tag of an operation that only the client can complete.
  void* await_client(const CallPtr& call, Completion completion) {
    call->waiting_since = Clock::now();
    watch_for_stalls();
    return tag([call, completion = std::move(completion)](bool ok) {
      call->waiting_since.reset();
      completion(ok);
    });
  }

 private:
  void run() {
    void* next = nullptr;
    bool ok = false;
    while (queue_->Next(&next, &ok)) {
      { const std::lock_guard delivered{delivering_}; }
      const std::unique_ptr<Completion> completion{static_cast<Completion*>(next)};
      (*completion)(ok);
    }
  }

  // An alarm that is already due is the way to put something on a completion queue.
  void deliver(Task task) {
    const std::lock_guard lock{delivering_};
    const auto alarm = std::make_shared<grpc::Alarm>();
    alarm->Set(queue_.get(), ::gpr_time_0(GPR_CLOCK_MONOTONIC),
               tag([alarm, task = std::move(task)](bool /*ok*/) { task(); }));
  }

  void await_call() {
    const auto call = std::make_shared<Call>();
    const std::uint64_t key = next_key_++;
    void* ended = tag([this, call, key](bool /*ok*/) {
      call->resource.reset();
      call->slot.reset();
      calls_.erase(key);
    });
    call->context.AsyncNotifyWhenDone(ended);
    service_.RequestCall(&call->context, &call->stream, queue_.get(), queue_.get(),
                         tag([this, call, key, ended](bool ok) {
                           if (!ok) return delete static_cast<Completion*>(ended);  // Never queued.
                           await_call();
                           begin(key, call);
                         }));
  }

  void begin(std::uint64_t key, const CallPtr& call) {
    calls_[key] = call;
    const GrpcCall handle{*this, mailbox_, key};
    call->peer = peer_of(call->context);
    auto caller = hooks_.identify(call->peer);
    if (!caller) return handle.finish(fail(caller.error()));
    call->roles = caller->roles;
    if (!caller->roles.empty()) {  // The others are refused at once, and must not use up slots.
      auto slot = quota_.take(caller->identity);
      if (!slot) return handle.finish(fail(slot.error()));
      call->slot = std::move(*slot);
      caller->presence = call->slot;
    }
    hooks_.serve(call->context.method(), *caller, handle);
  }

  void watch_for_stalls() {
    if (std::exchange(stall_alarm_set_, true)) return;
    stall_alarm_.Set(queue_.get(), std::chrono::system_clock::now() + kStallTimeout / 4,
                     tag([this](bool /*ok*/) {
                       stall_alarm_set_ = false;
                       cancel_stalled();
                     }));
  }

  void cancel_stalled() {
    for (const auto& [key, call] : calls_) {
      if (!call->waiting_since) continue;
      if (Clock::now() - *call->waiting_since >= kStallTimeout) call->context.TryCancel();
      watch_for_stalls();
    }
  }

  Hooks hooks_;
  Quota quota_{"calls in progress", kCalls};
  grpc::AsyncGenericService service_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::map<std::uint64_t, CallPtr> calls_;
  std::uint64_t next_key_ = 1;
  grpc::Alarm stall_alarm_;
  bool stall_alarm_set_ = false;
  // Has a task run only once its sender has let go of it. gRPC's own locks are hidden from TSan.
  std::mutex delivering_;
  Mailbox mailbox_;
  std::thread thread_;
};

Result<std::unique_ptr<GrpcServer>> GrpcServer::start(const std::string& thread_name, Hooks hooks,
                                                      Certificates* certificates) {
  adopt_library_logs();
  // Debian builds Abseil with its debugging on, which tracks every lock that gRPC takes.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  auto server = std::make_unique<GrpcServerImpl>(std::move(hooks));
  ITRACE_CHECK(server->start(thread_name, certificates));
  return server;
}

void GrpcCall::read(std::function<void(std::optional<std::string>)> received) const {
  mailbox_.post([server = server_, key = key_, received = std::move(received)] {
    server->with_call(key, [&](const GrpcServerImpl::CallPtr& call) {
      call->stream.Read(&call->incoming, server->await_client(call, [call, received](bool ok) {
        grpc::Slice slice;
        if (!ok || !call->incoming.DumpToSingleSlice(&slice).ok()) return received(std::nullopt);
        call->incoming.Clear();
        received(std::string{text_of({slice.begin(), slice.size()})});
      }));
    });
  });
}

void GrpcCall::open(std::shared_ptr<void> resource, Task sent) const {
  mailbox_.post(
      [server = server_, key = key_, resource = std::move(resource), sent = std::move(sent)] {
        server->with_call(key, [&](const GrpcServerImpl::CallPtr& call) {
          call->resource = resource;
          call->stream.SendInitialMetadata(server->await_client(call, [sent](bool ok) {
            if (ok) sent();
          }));
        });
      });
}

void GrpcCall::write(std::string message, Task sent) const {
  mailbox_.post(
      [server = server_, key = key_, message = std::move(message), sent = std::move(sent)] {
        server->with_call(key, [&](const GrpcServerImpl::CallPtr& call) {
          call->stream.Write(to_buffer(message), server->await_client(call, [sent](bool ok) {
            if (ok) sent();
          }));
        });
      });
}

void GrpcCall::finish_with(std::string message) const {
  mailbox_.post([server = server_, key = key_, message = std::move(message)] {
    server->with_call(key, [&](const GrpcServerImpl::CallPtr& call) {
      call->stream.WriteAndFinish(to_buffer(message), {}, grpc::Status::OK,
                                  server->await_client(call, [](bool /*ok*/) {}));
    });
  });
}

void GrpcCall::finish(Result<> outcome) const {
  mailbox_.post([server = server_, key = key_, outcome = std::move(outcome)] {
    server->with_call(key, [&](const GrpcServerImpl::CallPtr& call) {
      call->resource.reset();
      call->stream.Finish(to_status(outcome), server->await_client(call, [](bool /*ok*/) {}));
    });
  });
}

}  // namespace itrace::api
