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

// Loop thread only. It tries to connect every few seconds while it has no bus.
class BusEndpoint {
 public:
  // `group` is the group `itrace`. It must outlive the endpoint, and may change.
  static std::unique_ptr<BusEndpoint> start(Loop& loop, Service& service, RecorderControl& recorder,
                                            const Store& store, const std::optional<gid_t>& group);
  virtual ~BusEndpoint() = default;
};

}  // namespace itrace::api
