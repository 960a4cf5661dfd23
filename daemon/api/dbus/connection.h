// A connection to the system bus, driven by the loop. All that differs between sdbus-c++ 1 and 2 is
// behind this header. Messages must be destroyed before their connection.
#pragma once

#include <sdbus-c++/sdbus-c++.h>

#include <optional>

#include "daemon/loop/loop.h"
#include "lib/base/error.h"
#include "lib/base/fd.h"

namespace itrace::api {

struct BusArgument {
  std::string signature;
  std::string name;
};
using BusArguments = std::vector<BusArgument>;

struct BusInterface {
  struct Method {
    std::string name;
    BusArguments inputs;
    BusArguments outputs;
    std::function<void(sdbus::MethodCall)> called;
  };
  struct Signal {
    std::string name;
    BusArguments arguments;
  };
  struct Property {
    BusArgument type;
    std::function<void(sdbus::Message&)> write;
  };

  std::vector<Method> methods;
  std::vector<Signal> signals;
  std::vector<Property> properties;
};

struct BusPeer {
  const char* name;
  const char* path;
  const char* interface;
};

inline constexpr BusPeer kBusDriver{"org.freedesktop.DBus", "/org/freedesktop/DBus",
                                    "org.freedesktop.DBus"};

// For the bus's thread only, but for open(). No other method blocks or throws.
class BusConnection {
 public:
  using Writer = std::function<void(sdbus::Message&)>;
  // A failure's message starts with the D-Bus error's name. Exceptions from it are dropped.
  using Answer = std::function<void(Result<sdbus::Message*>)>;
  // Broadcasts only: anybody could send a signal straight to us, past the match on its sender.
  using SignalHandler = std::function<void(std::string_view member, sdbus::Message&)>;

  // Waits for the bus, so it belongs on a worker. `matches` choose the signals to receive.
  static Result<std::unique_ptr<BusConnection>> open(const std::vector<std::string>& matches);
  BusConnection(const BusConnection&) = delete;
  BusConnection& operator=(const BusConnection&) = delete;
  ~BusConnection();

  // `lost` must not destroy the connection before it returns.
  void attach(Loop& loop, SignalHandler signal, Task lost);
  // Once.
  Result<> publish(const BusPeer& self, const BusInterface& interface);

  // `answer` is not called once the connection is destroyed.
  void call(const BusPeer& peer, const char* method, const Writer& arguments,
            std::chrono::seconds timeout, const Answer& answer);
  void reply(const sdbus::MethodCall& call, const Writer& results);
  void refuse(const sdbus::MethodCall& call, const Error& error);
  void emit(const char* signal, const Writer& arguments);
  void announce_change(const std::vector<std::string>& properties);

 private:
  BusConnection() = default;
  // Sends through `action`, and then lets the loop look at what that left to do.
  Result<> send(const Task& action);
  void process();

  std::unique_ptr<sdbus::IConnection> bus_;
  std::vector<sdbus::Slot> matches_;
  std::map<std::string, std::unique_ptr<sdbus::IProxy>> proxies_;
  std::unique_ptr<sdbus::IObject> object_;
  std::string interface_;
  SignalHandler signal_;
  Task lost_;
  UniqueFd socket_;  // A duplicate: sd-bus closes its own when the bus goes, while it is watched.
  std::optional<FdWatch> watch_;
  std::optional<Timer> timer_;
  bool awaits_room_ = false;
};

// The type of a message's next value, or '\0' at the end of its container; and what that holds.
std::pair<char, std::string> peek_type(sdbus::Message& message);
bool allows_interaction(const sdbus::MethodCall& call);

}  // namespace itrace::api
