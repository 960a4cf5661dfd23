// Work that samples land in, whatever else the machine is doing.
#pragma once

#include <ctime>

#define KEEP __attribute__((noipa))

inline volatile long sink;

// Spins for this much of the thread's own CPU time, inside its caller.
__attribute__((always_inline)) inline void burn(long milliseconds) {
  const auto used = [] {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  };
  for (const long end = used() + milliseconds; used() < end;) {
    for (long turn = 0; turn < 200'000; ++turn) sink = turn;
  }
}
