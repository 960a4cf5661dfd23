// What survives the daemon: the state file, and the descriptors that the keeper holds.
#pragma once

#include "daemon/loop/signal.h"
#include "daemon/state/keeper_link.h"
#include "daemon/state/state_file.h"
#include "itrace/state/state.pb.h"

namespace itrace {

// Loop thread only.
class State {
 public:
  struct Inherited {
    state::Recorder saved;
    Inheritance held;
  };
  // Proof that a later daemon would find all that this one knows, for steps that must come after.
  class Persisted {
    friend State;
    Persisted() = default;
  };

  // With `supervised`, systemd manages the keeper.
  State(Loop& loop, const std::string& runtime_dir, bool supervised);

  // Waits for a keeper, and takes what the last daemon left with it.
  Inherited inherit();
  // Makes a state file, unless one was inherited.
  Result<> open();
  Ledger journal() const;

  // Until this, nothing is written and the keeper keeps all, since the parts are not whole yet.
  void begin() { begun_ = true; }
  Persisted persist();
  // Only the descriptors, which is far quicker on a large machine.
  void hand_to_keeper() { keeper_.sync(); }
  // From now on. They must outlive it.
  void keep(const std::map<std::uint64_t, UniqueFd>& descriptors);
  // Ends a keeper that systemd does not manage.
  void dismiss() { keeper_.dismiss(); }

  int keeper_pid() const { return keeper_.pid(); }
  // Why history would not survive a restart. Each may be empty.
  std::vector<std::string> problems() const { return {keeper_.problem(), problem_}; }

  // Each part adds its own to these.
  Signal<state::Recorder&> saving;
  Signal<std::vector<Keepsake>&> keeping;

 private:
  std::vector<Keepsake> keepsakes() const;

  KeeperLink keeper_;
  Result<StateFile> file_ = fail(ENOENT, "there is no state file yet");
  bool begun_ = false;
  std::string problem_;
};

}  // namespace itrace
