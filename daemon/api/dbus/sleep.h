// Tells the recorder when the machine is about to sleep and when it has woken. It holds one of
// logind's delay inhibitors, so that the machine waits for the rings to be ready.
#pragma once

#include "daemon/api/dbus/connection.h"
#include "lib/base/fd.h"

namespace itrace::api {

// For the bus's thread only.
class SleepMonitor {
 public:
  // The signals that on_signal() needs.
  static std::vector<std::string> matches();

  // The machine waits for as long as `delay` lives.
  using Changed = std::function<void(bool sleeping, const std::shared_ptr<void>& delay)>;

  SleepMonitor(BusConnection& bus, Changed changed);
  // Reports a wake-up if none was seen, since nobody else would.
  ~SleepMonitor();

  void start() { inhibit(); }
  void on_signal(std::string_view member, sdbus::Message& signal);

 private:
  void set_sleeping(bool sleeping);
  void inhibit();

  BusConnection& bus_;
  Changed changed_;
  bool sleeping_ = false;
  UniqueFd inhibitor_;
};

}  // namespace itrace::api
