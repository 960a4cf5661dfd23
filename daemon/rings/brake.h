// Stops traces at once, from whichever thread first hears of a reason: a busy core overwrites its
// ring in some 26 ms, so there is no time to wait for the loop. Safe on any thread.
#pragma once

#include <chrono>
#include <set>

#include "daemon/loop/threads.h"
#include "daemon/rings/gate.h"
#include "daemon/rings/ring_set.h"

namespace itrace {

// Which CPUs to stop: those that the subject has just run on; for a cgroup also every busy one,
// since its members are not known yet; and for the machine all.
struct Aim {
  Scope scope = Scope::kMachine;
  std::int32_t subject = 0;  // A pid or a tid.
  std::optional<int> cpu{};  // NOLINT(readability-redundant-member-init): optional.
};

// Who answers for a stop that gives no snapshot.
struct Payer {
  enum class Kind { kCgroup, kUser, kBus };

  Kind kind;
  std::uint64_t id = 0;

  auto operator<=>(const Payer&) const = default;
};

// A stop before anybody knows whether a snapshot will come of it. Unless it is claimed, its whole
// length is charged to its payer.
class Precaution {
 public:
  struct Accounts;

  Precaution(std::shared_ptr<Accounts> accounts, Payer payer, Holds holds);
  Precaution(const Precaution&) = delete;
  Precaution& operator=(const Precaution&) = delete;
  ~Precaution();

  Holds claim() { return std::exchange(holds_, {}); }

 private:
  std::shared_ptr<Accounts> accounts_;
  Payer payer_;
  Holds holds_;
  std::uint64_t began_ns_;
};

class Brake {
 public:
  // It follows the groups of `rings`.
  explicit Brake(RingSet& rings);

  // The most urgent come first. With any `cpus`, it stops no others.
  Holds stop(const Aim& aim, const std::set<std::uint32_t>& cpus = {});
  // Null if there is nothing to stop, or if the payer or the machine has used up its share.
  std::shared_ptr<Precaution> stop_in_case(const Aim& aim, Payer payer);

 private:
  using Gates = std::vector<std::shared_ptr<Gate>>;

  std::shared_ptr<const Gates> gates();

  std::mutex mutex_;
  std::shared_ptr<const Gates> gates_ = std::make_shared<Gates>();
  std::shared_ptr<Precaution::Accounts> accounts_;
  Crew crew_{"itraced-stop", Urgency::kRealTime};
};

}  // namespace itrace
