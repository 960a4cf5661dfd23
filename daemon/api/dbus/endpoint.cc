#include "daemon/api/dbus/endpoint.h"

#include <thread>

#include "daemon/api/dbus/object.h"
#include "lib/base/log.h"

namespace itrace::api {
namespace {

constexpr Duration kFirstRetryDelay = std::chrono::milliseconds{100};
constexpr Duration kLongestRetryDelay = std::chrono::seconds{5};

class BusEndpointImpl final : public BusEndpoint {
 public:
  explicit BusEndpointImpl(const BusObject::Context& context)
      : context_(context), mailbox_(context.loop), retry_(context.loop) {
    connect();
  }

  ~BusEndpointImpl() override {
    mailbox_.close();
    // A bus that hangs would hold up the loop for as long as sd-bus waits for it.
    if (connecting_) std::thread{[worker = std::move(worker_)] {}}.detach();
  }

 private:
  using Opened = Result<std::unique_ptr<BusConnection>>;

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

  BusObject::Context context_;
  Mailbox mailbox_;
  Timer retry_;
  Duration delay_ = kFirstRetryDelay;
  Clock::time_point connected_at_;
  bool connecting_ = false;
  bool reported_ = false;
  std::optional<BusObject> object_;
  std::unique_ptr<Worker> worker_ = std::make_unique<Worker>("itraced-dbus", 1);
};

}  // namespace

std::unique_ptr<BusEndpoint> BusEndpoint::start(Loop& loop, Service& service,
                                                RecorderControl& recorder, const Store& store,
                                                const std::optional<gid_t>& group) {
  return std::make_unique<BusEndpointImpl>(
      BusObject::Context{loop, service, recorder, store, group});
}

}  // namespace itrace::api
