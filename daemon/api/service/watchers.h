// Hands the recorder's events to clients, each through a bounded queue of its own.
#pragma once

#include <mutex>
#include <vector>

#include "daemon/api/service/limits.h"
#include "daemon/api/service/stream.h"

namespace itrace::v1 {
class Event;
}

namespace itrace::api {

// Any thread.
class Watchers {
 public:
  // The stream has every event that is published from now on. One that falls kMaxQueuedEvents
  // behind loses its oldest, and is told so by an "events_dropped" event.
  StreamResult<v1::Event> add(const std::string& identity);
  void publish(const v1::Event& event);

 private:
  class Watcher;

  Quota quota_{"watchers", kWatchers};
  std::mutex mutex_;
  std::vector<std::weak_ptr<Watcher>> watchers_;
};

}  // namespace itrace::api
