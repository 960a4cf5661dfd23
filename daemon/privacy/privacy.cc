#include "daemon/privacy/privacy.h"

namespace itrace {

Privacy::Privacy(RingClock& clock, RingSet& rings, State& state, Tracker& tracker,
                 const Result<BpfWatch>& watch)
    : clock_(clock), rings_(rings), tracker_(tracker), watch_(watch) {
  rings.changed.listen([this] { connect(); });
  tracker.forgetting.listen(
      [this](Mentions& /*needed*/) { census_.count(tracker_.table().processes()); });
  state.saving.listen([this](state::Recorder& saved) {
    saved.set_dump_watched_since_ns(rules_.dumps_watched_since_ns);
  });
  if (watch_) state.keep(watch_->descriptors());
}

void Privacy::configure(const PrivacyConfig& config) {
  rules_.config = config;
  census_.configure(config);
}

void Privacy::take_over(const State::Inherited& left, bool table_is_whole) {
  // Without its links the last daemon's watch has stopped at some time that nobody knows.
  const bool still_runs =
      left.held.lower_bound(kFirstLinkKey) != left.held.lower_bound(kFirstCaptureKey);
  if (still_runs && table_is_whole)
    rules_.dumps_watched_since_ns = left.saved.dump_watched_since_ns();
  connect();
}

void Privacy::describe(v1::Status& status) {
  census_.count(tracker_.table().processes());
  census_.describe(status);
}

void Privacy::connect() {
  const std::map<int, int> outputs = rings_.bpf_outputs(GroupKind::kDumps);
  const Result<> connected = [&]() -> Result<> {
    if (!watch_) return fail(watch_.error());
    ITRACE_CHECK(watch_->connect("dump_rings", outputs));
    watch_->forget();
    if (const Error* failure = rings_.failure(GroupKind::kDumps)) return fail(*failure);
    return {};
  }();
  problem_ =
      connected
          ? ""
          : "a process that forbids core dumps is noticed only when /proc shows it in time: " +
                connected.error().describe();
  if (!connected || outputs.empty()) {
    rules_.dumps_watched_since_ns = 0;
  } else if (rules_.dumps_watched_since_ns == 0) {
    rules_.dumps_watched_since_ns = clock_.now();
  }
}

}  // namespace itrace
