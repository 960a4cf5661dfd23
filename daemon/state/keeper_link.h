// The daemon's side of the keeper: finds or starts one, and keeps it holding the right things.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "daemon/keeper/protocol.h"
#include "daemon/loop/loop.h"

namespace itrace {

// Something to keep alive. A perf event's key is its id.
struct Keepsake {
  std::uint64_t key = 0;
  int fd = -1;
  std::uint64_t data_bytes = 0;
  std::uint64_t aux_offset = 0;
  std::uint64_t aux_bytes = 0;
};

inline constexpr std::uint64_t kStateFileKey = 0;
inline constexpr std::uint64_t kFirstLinkKey = std::uint64_t{1} << 62;  // Of BPF links and maps.
inline constexpr std::uint64_t kFirstCaptureKey = std::uint64_t{1} << 63;

using Inheritance = std::map<std::uint64_t, UniqueFd>;

// Loop thread only.
class KeeperLink {
 public:
  // With `supervised`, systemd starts and stops the keeper. `wanted` lists what it should hold.
  KeeperLink(Loop& loop, std::string runtime_dir, bool supervised,
             std::function<std::vector<Keepsake>()> wanted);

  // At start-up: waits for a keeper, and returns what it holds. Without one, the link goes on
  // trying in the background, as it does whenever a keeper dies.
  Inheritance inherit();

  // Makes the keeper hold what is wanted, and nothing else. What it drops is free on return.
  void sync();

  // Ends a keeper that systemd does not manage.
  void dismiss();

  // Zero without a keeper.
  int pid() const { return listed_ ? pid_ : 0; }
  // Why history would not survive a restart now; empty if it would.
  const std::string& problem() const { return problem_; }

 private:
  Result<> connect();
  Result<> spawn();
  Result<Inheritance> read_list();
  Result<> call(const keeper::Message& request, int fd = -1);
  void reconnect(int attempt);
  void on_readable();
  void watch();
  void lose(const Error& error);

  Loop& loop_;
  const std::string runtime_dir_;
  const bool supervised_;
  const std::function<std::vector<Keepsake>()> wanted_;
  UniqueFd socket_;
  std::optional<FdWatch> watch_;
  Timer retry_;
  bool listed_ = false;
  int pid_ = 0;
  std::vector<int> children_;  // Started, and not yet reaped.
  std::set<std::uint64_t> held_;
  std::string problem_;
};

}  // namespace itrace
