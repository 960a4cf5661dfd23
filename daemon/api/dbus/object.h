// The D-Bus adapter: /org/itrace/Recorder1, for as long as one connection to the bus lasts.
// systemd/org.itrace.Recorder1.xml describes the interface.
#pragma once

#include "daemon/api/dbus/authority.h"
#include "daemon/api/dbus/feeder.h"
#include "daemon/api/dbus/sleep.h"
#include "daemon/api/service/service.h"

namespace itrace::api {

// For the bus's thread only.
class BusObject {
 public:
  struct RecorderState {
    std::string state;
    std::vector<std::string> sources;
  };
  struct Context {
    Loop& loop;
    Loop& recorder_loop;
    Service& service;
    RecorderControl& recorder;
    const Store& store;
    const std::optional<gid_t>& group;
    const RecorderState& recorder_state;
  };

  // `lost` must not destroy the object before it returns.
  BusObject(const Context& context, std::unique_ptr<BusConnection> bus, Task lost);
  ~BusObject();

  void on_event(const v1::Event& event);

 private:
  // Anybody may read these, so they say nothing about any process.
  struct Properties {
    std::string state;
    std::vector<std::string> sources;
    std::uint64_t snapshots = 0;
  };
  using Key = std::uint64_t;

  BusInterface interface();
  // A method that reads its request, gets the caller authorised and then runs `run`.
  template <typename Request>
  BusInterface::Method method(const char* name, Role role, const BusArguments& inputs,
                              const BusArguments& outputs,
                              std::function<void(Key, const Caller&, const Request&)> run);
  template <typename Request, typename Response>
  BusInterface::Method unary(const char* name, Role role, const BusArguments& inputs,
                             const BusArguments& outputs,
                             void (Service::*operation)(const Caller&, const Request&,
                                                        Reply<Response>));
  // A method that returns a descriptor, from which the stream can be read.
  template <typename Request, typename Response>
  BusInterface::Method streaming(const char* name, Role role, const BusArguments& inputs,
                                 StreamResult<Response> (Service::*operation)(const Caller&,
                                                                              const Request&));
  void answer(Key key, const Result<BusConnection::Writer>& results);
  void request_name();
  void update_properties();
  void anticipate(Key key);

  Context context_;
  std::unique_ptr<BusConnection> bus_;
  Mailbox mailbox_;
  BusAuthority authority_;
  SleepMonitor sleep_;
  Key next_key_ = 0;
  std::map<Key, sdbus::MethodCall> calls_;
  std::map<Key, Feeder> feeders_;
  // Stops for requests whose callers are being identified.
  struct Anticipation {
    explicit Anticipation(Loop& loop) : expiry(loop) {}

    Clock::time_point began = Clock::now();
    std::shared_ptr<void> stop;
    Timer expiry;
  };
  std::map<Key, Anticipation> anticipations_;
  Properties properties_;
  Timer name_retry_;
  bool name_refused_ = false;
};

}  // namespace itrace::api
