#include "daemon/recorder/pause.h"

#include "lib/base/log.h"

namespace itrace {

Pause::Pause(Loop& loop, RingClock& clock, RingSet& rings, LossLog& losses, State& state,
             Sequence& sequence)
    : clock_(clock),
      rings_(rings),
      losses_(losses),
      state_(state),
      sequence_(sequence),
      timer_(loop) {
  state.saving.listen([this](state::Recorder& saved) { saved.set_paused_until(until_); });
}

void Pause::restore(const state::Recorder& saved) {
  rings_.set_paused(saved.paused());
  if (saved.paused()) end_at(saved.paused_until());
}

void Pause::begin(std::optional<Duration> length) {
  sequence_.run();
  rings_.set_paused(true);
  losses_.begin({"all", {}, LossReason::kPaused, "recording was paused"}, clock_.now());
  end_at(length ? wall_clock_ns() + length->count() : 0);
  state_.persist();
  changed("recording is paused");
}

void Pause::end_at(std::int64_t wall_ns) {
  until_ = wall_ns;
  timer_.cancel();
  if (wall_ns != 0) timer_.start(Duration{wall_ns - wall_clock_ns()}, [this] { end(); });
}

void Pause::end() {
  if (!rings_.paused()) return;
  sequence_.run();  // What happened during the pause fires nothing.
  end_at(0);
  losses_.end("all", {}, LossReason::kPaused, clock_.now());
  rings_.set_paused(false);
  state_.persist();
  log::info("recording has resumed");
  changed("recording has resumed");
}

}  // namespace itrace
