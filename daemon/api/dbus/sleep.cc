#include "daemon/api/dbus/sleep.h"

#include "lib/base/log.h"

namespace itrace::api {
namespace {

constexpr BusPeer kLogind{"org.freedesktop.login1", "/org/freedesktop/login1",
                          "org.freedesktop.login1.Manager"};

}  // namespace

std::vector<std::string> SleepMonitor::matches() {
  return {fmt::format("type='signal',sender='{}',interface='{}',member='PrepareForSleep'",
                      kLogind.name, kLogind.interface),
          fmt::format("type='signal',sender='{}',member='NameOwnerChanged',arg0='{}'",
                      kBusDriver.name, kLogind.name)};
}

SleepMonitor::SleepMonitor(BusConnection& bus, Changed changed)
    : bus_(bus), changed_(std::move(changed)) {}

SleepMonitor::~SleepMonitor() { set_sleeping(false); }

void SleepMonitor::on_signal(std::string_view member, sdbus::Message& signal) {
  if (member == "PrepareForSleep") {
    bool sleeping = false;
    signal >> sleeping;
    set_sleeping(sleeping);
    if (!sleeping) inhibit();
    return;
  }
  std::string name;
  std::string old_owner;
  std::string new_owner;
  signal >> name >> old_owner >> new_owner;
  set_sleeping(false);
  if (!new_owner.empty()) inhibit();
}

void SleepMonitor::set_sleeping(bool sleeping) {
  if (std::exchange(sleeping_, sleeping) == sleeping) return;
  changed_(sleeping, sleeping ? std::make_shared<UniqueFd>(std::move(inhibitor_)) : nullptr);
}

void SleepMonitor::inhibit() {
  const auto arguments = [](sdbus::Message& call) {
    call << "sleep"
         << "itraced"
         << "Stopping the recording before sleep"
         << "delay";
  };
  bus_.call(kLogind, "Inhibit", arguments, std::chrono::seconds{25},
            [this](const Result<sdbus::Message*>& answer) {
              if (!answer) return log::debug("sleep is not delayed: {}", answer.error().message);
              sdbus::UnixFd lock;
              **answer >> lock;
              if (!sleeping_) inhibitor_.reset(::fcntl(lock.get(), F_DUPFD_CLOEXEC, 0));
            });
}

}  // namespace itrace::api
