// The optional Prometheus endpoint.
#pragma once

#include <memory>
#include <string>

#include "lib/base/error.h"

namespace itrace::api {

class Service;

// Serves http://ADDRESS/metrics on threads of its own. Each scrape asks for the status.
class Metrics {
 public:
  static Result<std::unique_ptr<Metrics>> start(Service& service, const std::string& address);
  virtual ~Metrics() = default;
};

}  // namespace itrace::api
