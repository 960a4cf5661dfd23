// Keeps the daemon on the system bus whenever there is one.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>

namespace itrace {
class Loop;
class RecorderControl;
class Store;
}  // namespace itrace

namespace itrace::api {

class Service;

// Loop thread only. It serves on a thread of its own, so that a request can stop the traces while
// the loop is busy, and tries to connect every few seconds while it has no bus.
class BusEndpoint {
 public:
  // `group` is the group `itrace`.
  static std::unique_ptr<BusEndpoint> start(Loop& loop, Service& service, RecorderControl& recorder,
                                            const Store& store, std::optional<gid_t> group);
  virtual ~BusEndpoint() = default;

  virtual void set_group(std::optional<gid_t> group) = 0;
};

}  // namespace itrace::api
