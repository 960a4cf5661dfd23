// How the service hands results to its adapters.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "lib/base/error.h"

namespace itrace::api {

// Called at most once, on any thread, and possibly before the operation returns.
template <typename T>
using Reply = std::function<void(Result<T>)>;

// Messages that are made only as fast as they are asked for. Destroying a stream ends it. Any
// thread, and it may outlive the service.
template <typename T>
class Stream {
 public:
  virtual ~Stream() = default;
  // Replies with null at the end. Ask again only after a reply that held a message.
  virtual void next(Reply<std::optional<T>> reply) = 0;
};

template <typename T>
using StreamResult = Result<std::shared_ptr<Stream<T>>>;

}  // namespace itrace::api
