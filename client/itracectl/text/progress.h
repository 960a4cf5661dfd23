// A progress bar for long work.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace itrace::ctl {

// Drawn on stderr, only if that is a terminal and the work has lasted half a second. It erases
// itself when destroyed. For one thread at a time.
class Progress {
 public:
  explicit Progress(std::string doing);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Cheap enough to call thousands of times a second.
  void update(std::uint64_t done, std::uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  std::string doing_;
  Clock::time_point next_draw_;
  bool drawn_ = false;
};

}  // namespace itrace::ctl
