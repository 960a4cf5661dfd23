#include "daemon/api/dbus/connection.h"

#include <poll.h>
#include <systemd/sd-bus.h>

#include "daemon/api/service/status_code.h"
#include "lib/base/log.h"
#include "lib/base/text.h"

namespace itrace::api {
namespace {

constexpr int kMessagesPerTurn = 16;  // Then the recorder has the loop again.

// For the flags and headers that sdbus-c++ 1 does not offer.
struct MessageAccess : sdbus::Message {
  static sd_bus_message* raw(const sdbus::Message& message) {
    return static_cast<sd_bus_message*>(message.*(&MessageAccess::msg_));
  }
};

Failure failure_of(const sdbus::Error& error) {
  return fail(EIO, std::string{error.getName()} + ": " + error.getMessage());
}

std::string signature_of(const BusArguments& arguments) {
  std::string signature;
  for (const BusArgument& argument : arguments) signature += argument.signature;
  return signature;
}

std::vector<std::string> names_of(const BusArguments& arguments) {
  std::vector<std::string> names;
  for (const BusArgument& argument : arguments) names.push_back(argument.name);
  return names;
}

#if ITRACE_SDBUS_MAJOR >= 2

using sdbus::InterfaceName;
using sdbus::MemberName;
using sdbus::ServiceName;
using ErrorName = sdbus::Error::Name;

bool process_one(sdbus::IConnection& bus) { return bus.processPendingEvent(); }

sdbus::Slot add_match(sdbus::IConnection& bus, const std::string& match,
                      const BusConnection::Writer& handler) {
  return bus.addMatch(
      match, [handler](sdbus::Message message) { handler(message); }, sdbus::return_slot);
}

void call_async(sdbus::IProxy& proxy, const sdbus::MethodCall& call, std::uint64_t timeout_us,
                const BusConnection::Answer& answer) {
  proxy.callMethodAsync(
      call,
      [answer](sdbus::MethodReply reply, std::optional<sdbus::Error> error) {
        error ? answer(failure_of(*error)) : answer(&reply);
      },
      timeout_us);
}

void add_interface(sdbus::IObject& object, const std::string& name, const BusInterface& interface) {
  std::vector<sdbus::VTableItem> items;
  for (const auto& method : interface.methods) {
    items.emplace_back(sdbus::MethodVTableItem{
        MemberName{method.name}, sdbus::Signature{signature_of(method.inputs)},
        names_of(method.inputs), sdbus::Signature{signature_of(method.outputs)},
        names_of(method.outputs), method.called, sdbus::Flags{}});
  }
  for (const auto& signal : interface.signals) {
    items.emplace_back(sdbus::SignalVTableItem{MemberName{signal.name},
                                               sdbus::Signature{signature_of(signal.arguments)},
                                               names_of(signal.arguments), sdbus::Flags{}});
  }
  for (const auto& property : interface.properties) {
    items.emplace_back(sdbus::PropertyVTableItem{MemberName{property.type.name},
                                                 sdbus::Signature{property.type.signature},
                                                 property.write, nullptr, sdbus::Flags{}});
  }
  object.addVTable(InterfaceName{name}, std::move(items));
}

#else

using InterfaceName = std::string;
using MemberName = std::string;
using ServiceName = std::string;
using ErrorName = std::string;

bool process_one(sdbus::IConnection& bus) { return bus.processPendingRequest(); }

sdbus::Slot add_match(sdbus::IConnection& bus, const std::string& match,
                      const BusConnection::Writer& handler) {
  return bus.addMatch(match, handler);
}

void call_async(sdbus::IProxy& proxy, const sdbus::MethodCall& call, std::uint64_t timeout_us,
                const BusConnection::Answer& answer) {
  proxy.callMethod(
      call,
      [answer](sdbus::MethodReply& reply, const sdbus::Error* error) {
        error != nullptr ? answer(failure_of(*error)) : answer(&reply);
      },
      timeout_us);
}

void add_interface(sdbus::IObject& object, const std::string& name, const BusInterface& interface) {
  for (const auto& method : interface.methods) {
    object.registerMethod(name, method.name, signature_of(method.inputs), names_of(method.inputs),
                          signature_of(method.outputs), names_of(method.outputs), method.called);
  }
  for (const auto& signal : interface.signals) {
    object.registerSignal(name, signal.name, signature_of(signal.arguments),
                          names_of(signal.arguments));
  }
  for (const auto& property : interface.properties) {
    object.registerProperty(name, property.type.name, property.type.signature, property.write);
  }
  object.finishRegistration();
}

#endif

}  // namespace

Result<std::unique_ptr<BusConnection>> BusConnection::open(
    const std::vector<std::string>& matches) {
  std::unique_ptr<BusConnection> connection{new BusConnection};
  const auto receive = [self = connection.get()](sdbus::Message& message) {
    sd_bus_message* raw = MessageAccess::raw(message);
    if (::sd_bus_message_get_destination(raw) != nullptr) return;
    try {
      self->signal_(::sd_bus_message_get_member(raw), message);
    } catch (const sdbus::Error& error) {
      log::debug("D-Bus: ignoring a malformed signal: {}", error.getMessage());
    }
  };
  try {
    connection->bus_ = sdbus::createSystemBusConnection();
    connection->socket_.reset(
        ::fcntl(connection->bus_->getEventLoopPollData().fd, F_DUPFD_CLOEXEC, 0));
    if (!connection->socket_) return fail_errno(errno, "watching the connection");
    for (const std::string& match : matches) {
      connection->matches_.push_back(add_match(*connection->bus_, match, receive));
    }
  } catch (const sdbus::Error& error) {
    return fail(ECONNREFUSED, error.getMessage());
  }
  return connection;
}

BusConnection::~BusConnection() = default;

void BusConnection::attach(Loop& loop, SignalHandler signal, Task lost) {
  signal_ = std::move(signal);
  lost_ = std::move(lost);
  timer_.emplace(loop);
  std::ignore = send([&] {  // If the bus is gone already, process() finds out.
    watch_.emplace(loop, socket_.get());
    watch_->on_readable([this] { process(); });
  });
}

void BusConnection::process() {
  try {
    for (int turn = 0; turn < kMessagesPerTurn && process_one(*bus_); ++turn) {
    }
    const auto poll = bus_->getEventLoopPollData();
    // The timeout is zero while messages wait that have been read already.
    if (const int timeout = poll.getPollTimeout(); timeout >= 0) {
      timer_->start(std::chrono::milliseconds{timeout}, [this] { process(); });
    }
    if ((poll.events & POLLOUT) != 0 && watch_ && !std::exchange(awaits_room_, true)) {
      watch_->once_writable([this] {
        awaits_room_ = false;
        process();
      });
    }
  } catch (const sdbus::Error& error) {
    log::debug("D-Bus: {}", error.getMessage());
    watch_.reset();
    if (const Task lost = std::exchange(lost_, nullptr)) lost();
  }
}

Result<> BusConnection::send(const Task& action) {
  timer_->start(Duration::zero(), [this] { process(); });
  try {
    action();
    return {};
  } catch (const sdbus::Error& error) {
    return failure_of(error);
  }
}

Result<> BusConnection::publish(const BusPeer& self, const BusInterface& interface) {
  interface_ = self.interface;
  return send([&] {
    object_ = sdbus::createObject(*bus_, sdbus::ObjectPath{self.path});
    add_interface(*object_, interface_, interface);
  });
}

void BusConnection::call(const BusPeer& peer, const char* method, const Writer& arguments,
                         std::chrono::seconds timeout, const Answer& answer) {
  const auto sent = send([&] {
    auto& proxy = proxies_[peer.name];
    if (!proxy) {
      proxy = sdbus::createProxy(*bus_, ServiceName{peer.name}, sdbus::ObjectPath{peer.path});
    }
    auto message = proxy->createMethodCall(InterfaceName{peer.interface}, MemberName{method});
    arguments(message);
    const std::chrono::microseconds timeout_us = timeout;
    call_async(*proxy, message, static_cast<std::uint64_t>(timeout_us.count()), answer);
  });
  if (!sent) answer(fail(sent.error()));
}

void BusConnection::reply(const sdbus::MethodCall& call, const Writer& results) {
  const auto sent = send([&] {
    auto message = call.createReply();
    results(message);
    message.send();
  });
  if (!sent) refuse(call, sent.error());
}

void BusConnection::refuse(const sdbus::MethodCall& call, const Error& error) {
  const std::string name = error.code == EACCES
                               ? "org.freedesktop.DBus.Error.AccessDenied"
                               : fmt::format("{}.Error.{}", interface_, status_code(error).name);
  std::ignore = send([&] {  // There is nobody left to tell.
    call.createErrorReply(sdbus::Error{ErrorName{name}, printable(error.describe())}).send();
  });
}

void BusConnection::emit(const char* signal, const Writer& arguments) {
  std::ignore = send([&] {  // It fails only when the bus is gone.
    auto message = object_->createSignal(InterfaceName{interface_}, MemberName{signal});
    arguments(message);
    object_->emitSignal(message);
  });
}

void BusConnection::announce_change(const std::vector<std::string>& properties) {
  std::ignore = send([&] {  // Likewise.
    object_->emitPropertiesChangedSignal(
        InterfaceName{interface_}, std::vector<MemberName>{properties.begin(), properties.end()});
  });
}

std::pair<char, std::string> peek_type(sdbus::Message& message) {
  char type = '\0';
  const char* contents = nullptr;
  if (::sd_bus_message_peek_type(MessageAccess::raw(message), &type, &contents) <= 0) return {};
  return {type, contents == nullptr ? "" : contents};
}

bool allows_interaction(const sdbus::MethodCall& call) {
  return ::sd_bus_message_get_allow_interactive_authorization(MessageAccess::raw(call)) > 0;
}

}  // namespace itrace::api
