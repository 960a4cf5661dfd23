#include "daemon/api/dbus/endpoint.h"

#include <thread>

#include "daemon/api/dbus/object.h"
#include "daemon/loop/threads.h"
#include "lib/base/log.h"

namespace itrace::api {
namespace {

constexpr Duration kFirstRetryDelay = std::chrono::milliseconds{100};
constexpr Duration kLongestRetryDelay = std::chrono::seconds{5};

class BusEndpointImpl final : public BusEndpoint {
 public:
  BusEndpointImpl(Loop& loop, Service& service, RecorderControl& recorder, const Store& store,
                  std::optional<gid_t> group)
      : group_(group),
        recorder_state_(state_of(recorder)),
        context_{thread_.loop(), loop, service, recorder, store, group_, recorder_state_},
        recorder_mailbox_(loop),
        mailbox_(thread_.loop()),
        retry_(thread_.loop()) {
    // Posted, since the recorder may be in the middle of a change when it reports one.
    events_ = recorder.watch([this](const v1::Event& event) {
      if (event.kind() == "state_changed" || event.kind().starts_with("snapshot_"))
        recorder_mailbox_.post([this, event] { pass_on(event); });
    });
    connect();
    thread_.start("itraced-bus", Urgency::kOrdinary);
  }

  void set_group(std::optional<gid_t> group) override {
    mailbox_.post([this, group] { group_ = group; });
  }

  ~BusEndpointImpl() override {
    recorder_mailbox_.close();
    mailbox_.close();
    thread_.stop();
    // A bus that hangs would hold up the loop for as long as sd-bus waits for it.
    if (connecting_) std::thread{[worker = std::move(worker_)] {}}.detach();
  }

 private:
  using Opened = Result<std::unique_ptr<BusConnection>>;

  static BusObject::RecorderState state_of(RecorderControl& recorder) {
    const v1::Status status = recorder.status();
    BusObject::RecorderState state{status.state(), {}};
    for (const v1::SourceStatus& source : status.sources()) {
      if (source.state() == "recording") state.sources.push_back(source.name());
    }
    return state;
  }

  // On the recorder's loop. All that follows runs on the bus's.
  void pass_on(const v1::Event& event) {
    std::optional<BusObject::RecorderState> state;
    if (event.kind() == "state_changed") state = state_of(context_.recorder);
    mailbox_.post([this, event, state] {
      if (state) recorder_state_ = *state;
      if (object_) object_->on_event(event);
    });
  }

  void connect() {
    connecting_ = worker_->try_post([this, mailbox = mailbox_] {
      const auto opened = std::make_shared<Opened>(BusConnection::open(SleepMonitor::matches()));
      mailbox.post([this, opened] { connected(std::move(*opened)); });
    });
  }

  void connected(Opened opened) {
    connecting_ = false;
    if (!opened) {
      if (!std::exchange(reported_, true)) {
        log::info("D-Bus: no system bus ({}); waiting for one", opened.error().message);
      }
      return retry();
    }
    reported_ = false;
    connected_at_ = Clock::now();
    object_.emplace(context_, std::move(*opened), [this] { mailbox_.post([this] { lost(); }); });
  }

  void lost() {
    object_.reset();
    log::warn("D-Bus: lost the system bus; reconnecting");
    reported_ = true;
    if (Clock::now() - connected_at_ > kLongestRetryDelay) delay_ = kFirstRetryDelay;
    retry();
  }

  void retry() {
    retry_.start(delay_, [this] { connect(); });
    delay_ = std::min(2 * delay_, kLongestRetryDelay);
  }

  LoopThread thread_;
  std::optional<gid_t> group_;
  BusObject::RecorderState recorder_state_;
  BusObject::Context context_;
  Mailbox recorder_mailbox_;
  Mailbox mailbox_;
  Timer retry_;
  Duration delay_ = kFirstRetryDelay;
  Clock::time_point connected_at_;
  bool connecting_ = false;
  bool reported_ = false;
  std::optional<BusObject> object_;
  Token events_;
  std::unique_ptr<Worker> worker_ = std::make_unique<Worker>("itraced-dbus", 1);
};

}  // namespace

std::unique_ptr<BusEndpoint> BusEndpoint::start(Loop& loop, Service& service,
                                                RecorderControl& recorder, const Store& store,
                                                std::optional<gid_t> group) {
  return std::make_unique<BusEndpointImpl>(loop, service, recorder, store, group);
}

}  // namespace itrace::api
