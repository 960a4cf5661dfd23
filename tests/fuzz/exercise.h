// What every target does with a recording that was accepted.
#pragma once

#include <cstdlib>
#include <map>
#include <vector>

#include "lib/pt/flow.h"
#include "lib/symbols/symbol_index.h"

namespace itrace::decode {

// Aborts unless frames nest and each thread's time runs forwards, as every exporter assumes.
class CheckingSink final : public FlowSink {
 public:
  void enter(const FrameEvent& event) override { advance(event).open.push_back(event.routine); }

  void leave(const FrameEvent& event) override {
    std::vector<const Routine*>& open = advance(event).open;
    if (open.empty() ? event.called : open.back() != event.routine) std::abort();
    if (!open.empty()) open.pop_back();
  }

 private:
  struct State {
    Time time = 0;
    std::vector<const Routine*> open;
  };

  State& advance(const FrameEvent& event) {
    State& state = threads_[event.thread];
    if (event.time < state.time || event.routine->name.empty()) std::abort();
    state.time = event.time;
    return state;
  }

  std::map<const Thread*, State> threads_;
};

inline void exercise(const Recording& recording) {
  if (recording.traces.empty()) return;
  const SymbolIndex symbols{recording};
  FlowDecoder decoder{recording, symbols};
  for (const auto detail : {FlowOptions::Detail::kCalls, FlowOptions::Detail::kInstructions}) {
    CheckingSink sink;
    decoder.decode(*Filter::create(recording), {detail, 1, {}}, sink);
  }
  CheckingSink sink;
  decoder.decode_last(recording.threads.back(), kForever, 10, sink);
}

}  // namespace itrace::decode
