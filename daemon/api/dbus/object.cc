#include "daemon/api/dbus/object.h"

#include "daemon/api/dbus/values.h"
#include "lib/base/log.h"
#include "lib/base/version.h"
#include "lib/snapshot/manifest.h"

namespace itrace::api {
namespace {

constexpr BusPeer kSelf{"org.itrace.Recorder1", "/org/itrace/Recorder1", "org.itrace.Recorder1"};
// A response is converted in one go, so it is kept small.
constexpr std::size_t kMaxResponseBytes = kMiB;
constexpr std::chrono::seconds kNameRetryDelay{10};
constexpr std::uint32_t kPrimaryOwner = 1;
// Clients give up on a call after this long, unless they have chosen otherwise.
constexpr std::chrono::seconds kCallTimeout{25};
constexpr std::chrono::seconds kPatience{20};
// Long enough for the bus and polkit to answer, and not for somebody to type a password.
constexpr std::chrono::milliseconds kLongestAnticipation{250};

std::string to_bytes(v1::SnapshotChunk& chunk) { return std::move(*chunk.mutable_data()); }

std::string to_bytes(const google::protobuf::Message& message) {
  return to_json(message, JsonStyle::kOneLine);
}

template <typename Message>
class ByteStream final : public Stream<std::string> {
 public:
  explicit ByteStream(std::shared_ptr<Stream<Message>> inner) : inner_(std::move(inner)) {}

  void next(Reply<std::optional<std::string>> reply) override {
    inner_->next([reply = std::move(reply)](Result<std::optional<Message>> next) {
      if (!next) return reply(fail(next.error()));
      reply(*next ? std::optional{to_bytes(**next)} : std::nullopt);
    });
  }

 private:
  std::shared_ptr<Stream<Message>> inner_;
};

}  // namespace

BusObject::BusObject(const Context& context, std::unique_ptr<BusConnection> bus, Task lost)
    : context_(context),
      bus_(std::move(bus)),
      mailbox_(context.loop),
      authority_(*bus_, context.group),
      sleep_(*bus_,
             [&loop = context.recorder_loop, &recorder = context.recorder](
                 bool sleeping, const std::shared_ptr<void>& delay) {
               loop.post([&recorder, sleeping, delay] { recorder.prepare_for_sleep(sleeping); });
             }),
      name_retry_(context.loop) {
  bus_->attach(context.loop, std::bind_front(&SleepMonitor::on_signal, &sleep_), std::move(lost));
  sleep_.start();
  if (const auto published = bus_->publish(kSelf, interface()); !published) {
    log::error("D-Bus: {}", published.error().describe());
    return;
  }
  update_properties();
  request_name();
}

BusObject::~BusObject() { mailbox_.close(); }

template <typename Request>
BusInterface::Method BusObject::method(
    const char* name, Role role, const BusArguments& inputs, const BusArguments& outputs,
    std::function<void(Key, const Caller&, const Request&)> run) {
  return {
      name, inputs, outputs, [this, name, role, inputs, run](sdbus::MethodCall call) {
        Request request;
        const auto read = read_request(call, inputs, request);
        if (!read) return bus_->refuse(call, read.error());
        if constexpr (std::is_same_v<Request, v1::ListSnapshotsRequest>) {
          request.set_page_size(std::min(request.page_size(), kDefaultPageSize));
        }
        const BusAuthority::Request asked{call.getSender(), name, role, allows_interaction(call)};
        const Key key = next_key_++;
        calls_.emplace(key, std::move(call));
        if constexpr (std::is_same_v<Request, v1::TakeSnapshotRequest>) anticipate(key);
        authority_.authorize(asked, [this, key, request, run](Result<Caller> caller) {
          const auto anticipation = anticipations_.extract(key);
          if (!caller) return answer(key, fail(caller.error()));
          caller->largest_reply = kMaxResponseBytes;
          if (anticipation) caller->asked = anticipation.mapped().began;
          if constexpr (std::is_same_v<Request, v1::TakeSnapshotRequest>) {
            if (request.after().seconds() < kCallTimeout.count()) caller->patience = kPatience;
          }
          run(key, *caller, request);
        });
      }};
}

template <typename Request, typename Response>
BusInterface::Method BusObject::unary(const char* name, Role role, const BusArguments& inputs,
                                      const BusArguments& outputs,
                                      void (Service::*operation)(const Caller&, const Request&,
                                                                 Reply<Response>)) {
  const auto finish = [this, outputs](Key key, const Result<Response>& response) {
    if (!response) return answer(key, fail(response.error()));
    const bool whole = !outputs.empty() && outputs.front().signature.starts_with('a');
    if (whole && response->ByteSizeLong() > kMaxResponseBytes) {
      return answer(
          key, fail(EFBIG, "the answer is too large for the bus", "use DownloadSnapshot, or gRPC"));
    }
    answer(key, [&](sdbus::Message& reply) { write_response(reply, outputs, *response); });
  };
  return method<Request>(
      name, role, inputs, outputs,
      [this, operation, finish](Key key, const Caller& caller, const Request& request) {
        (context_.service.*
         operation)(caller, request, [key, finish, mailbox = mailbox_](Result<Response> response) {
          mailbox.post([key, finish, response = std::move(response)] { finish(key, response); });
        });
      });
}

template <typename Request, typename Response>
BusInterface::Method BusObject::streaming(
    const char* name, Role role, const BusArguments& inputs,
    StreamResult<Response> (Service::*operation)(const Caller&, const Request&)) {
  const auto run = [this, operation](Key key, const Caller& caller, const Request& request) {
    const auto stream = (context_.service.*operation)(caller, request);
    if (!stream) return answer(key, fail(stream.error()));
    const auto started = [this, key](Result<UniqueFd> fd) {
      if (!fd) return answer(key, fail(fd.error()));
      answer(key, [&](sdbus::Message& to) { to << sdbus::UnixFd{fd->release(), sdbus::adopt_fd}; });
    };
    const bool await_first = !std::is_same_v<Response, v1::Event>;
    feeders_.try_emplace(key, context_.loop, std::make_shared<ByteStream<Response>>(*stream),
                         await_first, started, [this, key] { feeders_.erase(key); });
  };
  return method<Request>(name, role, inputs, {{"h", "fd"}}, run);
}

BusInterface BusObject::interface() {
  const BusArgument id{"s", "id"};
  const BusArgument name{"s", "name"};
  const BusArgument options{"a{sv}", "options"};
  return {
      .methods =
          {
              unary("GetStatus", Role::kRead, {}, {{"a{sv}", "status"}}, &Service::get_status),
              unary("TakeSnapshot", Role::kTake, {options}, {id}, &Service::take_snapshot),
              unary("ListSnapshots", Role::kRead, {options},
                    {{"aa{sv}", "snapshots"}, {"s", "next_page_token"}}, &Service::list_snapshots),
              unary("ListBugs", Role::kRead, {options}, {{"aa{sv}", "bugs"}}, &Service::list_bugs),
              unary("GetSnapshot", Role::kRead, {id}, {{"a{sv}", "snapshot"}},
                    &Service::get_snapshot),
              streaming("DownloadSnapshot", Role::kRead, {id}, &Service::download_snapshot),
              unary("DeleteSnapshot", Role::kAdminister, {id}, {}, &Service::delete_snapshot),
              unary("PinSnapshot", Role::kAdminister, {id, {"b", "pinned"}}, {},
                    &Service::pin_snapshot),
              unary("Pause", Role::kAdminister, {options}, {}, &Service::pause),
              unary("Resume", Role::kAdminister, {}, {}, &Service::resume),
              streaming("Lend", Role::kAdminister, {}, &Service::lend),
              unary("AddTrigger", Role::kAdminister, {name, {"as", "settings"}},
                    {{"a{sv}", "trigger"}}, &Service::add_trigger),
              unary("ListTriggers", Role::kRead, {}, {{"aa{sv}", "triggers"}},
                    &Service::list_triggers),
              unary("RemoveTrigger", Role::kAdminister, {name}, {}, &Service::remove_trigger),
              streaming("Watch", Role::kRead, {}, &Service::watch),
          },
      .signals = {{"SnapshotCreated", {id}}, {"SnapshotAnalysed", {id}}},
      .properties = {
          {{"s", "Version"}, [](sdbus::Message& to) { to << kVersion; }},
          {{"s", "State"}, [this](sdbus::Message& to) { to << properties_.state; }},
          {{"as", "Sources"}, [this](sdbus::Message& to) { to << properties_.sources; }},
          {{"t", "SnapshotCount"}, [this](sdbus::Message& to) { to << properties_.snapshots; }},
      }};
}

void BusObject::anticipate(Key key) {
  Anticipation& anticipation = anticipations_.try_emplace(key, context_.loop).first->second;
  anticipation.stop = context_.recorder.anticipate_request();
  anticipation.expiry.start(kLongestAnticipation, [this, key] { anticipations_.erase(key); });
}

void BusObject::answer(Key key, const Result<BusConnection::Writer>& results) {
  const auto call = calls_.extract(key);
  if (call.empty()) return;
  results ? bus_->reply(call.mapped(), *results) : bus_->refuse(call.mapped(), results.error());
}

// If another daemon has the name, the bus queues us behind it.
void BusObject::request_name() {
  bus_->call(
      kBusDriver, "RequestName", [](sdbus::Message& call) { call << kSelf.name << 0U; },
      kNameRetryDelay,
      [this](const Result<sdbus::Message*>& answer) {
        if (answer) {
          std::uint32_t outcome = 0;
          **answer >> outcome;
          return log::info("D-Bus: {} {}",
                           outcome == kPrimaryOwner ? "serving" : "another daemon serves",
                           kSelf.name);
        }
        if (!std::exchange(name_refused_, true)) {
          log::warn("D-Bus: {}; install {}.conf in /usr/share/dbus-1/system.d",
                    answer.error().message, kSelf.name);
        }
        name_retry_.start(kNameRetryDelay, [this] { request_name(); });
      });
}

void BusObject::on_event(const v1::Event& event) {
  if (event.kind() == "snapshot_created") {
    bus_->emit("SnapshotCreated", [&](sdbus::Message& to) { to << event.snapshot().id(); });
  } else if (event.kind() == "snapshot_analysed") {
    bus_->emit("SnapshotAnalysed", [&](sdbus::Message& to) { to << event.snapshot().id(); });
  }
  update_properties();
}

void BusObject::update_properties() {
  const Properties old = properties_;
  v1::StoreStatus store;
  context_.store.status(store);
  properties_.snapshots = store.snapshots();
  properties_.state = context_.recorder_state.state;
  properties_.sources = context_.recorder_state.sources;
  std::vector<std::string> changed;
  if (properties_.state != old.state) changed.emplace_back("State");
  if (properties_.sources != old.sources) changed.emplace_back("Sources");
  if (properties_.snapshots != old.snapshots) changed.emplace_back("SnapshotCount");
  if (!changed.empty()) bus_->announce_change(changed);
}

}  // namespace itrace::api
