// A recorded process that can be run backwards and forwards, all threads to the same moment.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "lib/past/thread_past.h"

namespace itrace::debugger {

class Machine {
 public:
  // Threads are numbered as in Image::threads().
  struct Motion {
    bool backwards = false;
    bool single_step = false;
    std::size_t thread = 0;
    bool alone = false;  // No other thread's breakpoints count.
  };

  struct Stop {
    enum class Reason : std::uint8_t {
      kStep,
      kBreakpoint,
      kWatchpoint,
      kSilentStore,
      kNoMoreHistory,
      kInterrupted
    };

    Reason reason = Reason::kStep;
    std::size_t thread = 0;
    std::uint64_t watched = 0;
    std::string message;  // For the user. May be empty.
  };

  // All must outlive it. `core` has the memory of the process's core dump, or none.
  Machine(const past::Image& image, const decode::SymbolIndex& symbols, const decode::Memory& core);

  const past::Image& image() const { return code_.image(); }
  past::Registers registers(std::size_t thread);
  // As many bytes as are known, as the thread's next instruction will find them.
  std::string read(std::size_t thread, std::uint64_t address, std::size_t size);
  // Empty unless the thread is shown at another moment than the rest.
  std::string caveat(std::size_t thread);

  // `interrupted` is asked now and then.
  Stop run(const Motion& motion, const std::function<bool()>& interrupted);

  std::set<std::uint64_t> breakpoints;
  std::multimap<std::uint64_t, std::uint64_t> watchpoints;  // Addresses, and their sizes.

 private:
  using Distance = past::Distance;
  struct Halt {
    Stop stop;
    Distance distance = 0;
  };

  // Null if it ran at that moment, but its trace does not show where.
  std::optional<Distance> distance_of(std::size_t thread);
  // The first reason for the thread to stop, if it has one before the time `limit`.
  std::optional<Halt> search(std::size_t thread, const Motion& motion,
                             std::optional<past::Time> limit,
                             const std::function<bool()>& interrupted);
  std::string watched_bytes(std::size_t thread);
  std::map<Distance, std::uint64_t> watched_stores(std::size_t thread, Distance distance);

  past::Code code_;
  decode::FlowDecoder decoder_;
  const decode::Memory& core_;
  std::deque<past::ThreadPast> threads_;

  // The moment: that of one thread's place. At zero, all threads are at their end.
  std::size_t leader_ = 0;
  Distance distance_ = 0;
  bool told_of_gap_ = false;  // The last stop was for one, so the next move may cross it.
};

}  // namespace itrace::debugger
