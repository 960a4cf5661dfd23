// How a part tells those that were built on it, without knowing them.
#pragma once

#include <functional>
#include <vector>

namespace itrace {

// Listeners are added while the daemon is put together, hear in that order, and are never removed.
template <typename... Arguments>
class Signal {
 public:
  void listen(std::function<void(Arguments...)> listener) {
    listeners_.push_back(std::move(listener));
  }
  void operator()(Arguments... arguments) const {
    for (const auto& listener : listeners_) listener(arguments...);
  }

 private:
  std::vector<std::function<void(Arguments...)>> listeners_;
};

}  // namespace itrace
