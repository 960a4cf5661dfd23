// Work that may block, whose result the loop waits for only so long. Loop thread only.
#pragma once

#include <map>
#include <optional>

#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"

namespace itrace {

template <typename Outcome>
class Errands {
 public:
  using Done = std::function<void(std::optional<Outcome>)>;

  Errands(Loop& loop, const std::string& name, Duration patience)
      : loop_(loop), patience_(patience), inbox_(loop), worker_(name, kMostWaiting) {}

  // `done` is called once, in a later turn, with null if `work` has not returned in time.
  void run(std::function<Outcome()> work, Done done) {
    const std::uint64_t key = next_key_++;
    Errand& errand = errands_.try_emplace(key, loop_).first->second;
    errand.done = std::move(done);
    errand.deadline.start(patience_, [this, key] { end(key, std::nullopt); });
    const auto too_late = std::chrono::steady_clock::now() + patience_;
    std::ignore =
        worker_.try_post([this, key, too_late, send = inbox_.sender(), work = std::move(work)] {
          if (std::chrono::steady_clock::now() > too_late) return;
          send([this, key, outcome = std::make_shared<Outcome>(work())] {
            end(key, std::move(*outcome));
          });
        });
  }

 private:
  static constexpr std::size_t kMostWaiting = 512;

  struct Errand {
    explicit Errand(Loop& loop) : deadline(loop) {}

    Timer deadline;
    Done done;
  };

  void end(std::uint64_t key, std::optional<Outcome> outcome) {
    if (const auto entry = errands_.extract(key)) entry.mapped().done(std::move(outcome));
  }

  Loop& loop_;
  Duration patience_;
  std::map<std::uint64_t, Errand> errands_;
  std::uint64_t next_key_ = 0;
  Inbox inbox_;
  Worker worker_;
};

}  // namespace itrace
