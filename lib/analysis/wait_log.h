// The wakings, departures and notes of a snapshot's details, thread by thread.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "lib/analysis/wait.h"

namespace itrace::analysis {

class WaitLog {
 public:
  // `recording` must outlive it.
  explicit WaitLog(const decode::Recording& recording);

  bool has_wakings() const { return has_wakings_; }
  // By time.
  std::span<const Waking> wakings(const Thread& thread) const {
    return threads_[thread.index].wakings;
  }
  // The one that was taken with the snapshot, or null.
  const WaitNote* last_note(const Thread& thread) const;

  // Adds the time between two runs, as blocked and runnable parts. Either run may be null.
  void split(const Thread& thread, const Run* before, const Run* after, Span span,
             std::vector<Wait>& waits) const;
  // Gives `waits` their notes, and adds those that only a note knows of. `known` is the time of the
  // switches, and `not_seen_since` stands in for a start that a note lacks. Both ways they are by
  // time.
  void annotate(const Thread& thread, Span known, Time not_seen_since,
                std::vector<Wait>& waits) const;

 private:
  struct Departure {
    Time time;
    Details::State state;
    const Thread* thread;
  };
  struct PerThread {
    std::vector<Waking> wakings;
    std::vector<Departure> departures;
    std::vector<WaitNote> notes;
  };

  void read_notes(const decode::Recording& recording);
  std::optional<Details::State> departure_near(const Thread& thread, Time time) const;
  void add_runnable(Wait wait, std::vector<Wait>& waits) const;

  bool has_wakings_ = false;
  std::vector<PerThread> threads_;  // By Thread::index.
  std::vector<Departure> throttlings_;
  std::map<std::pair<const decode::Process*, std::uint32_t>, const WaitNote*> by_place_;
};

}  // namespace itrace::analysis
