#include "client/itracectl/text/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "lib/base/fd.h"

namespace itrace::ctl {
namespace {

constexpr std::chrono::milliseconds kQuietStart{500};
constexpr std::chrono::milliseconds kRedraw{100};
constexpr std::size_t kWidth = 24;

// A bar that cannot be drawn is no reason to stop the work.
void draw(const std::string& line) {
  static_cast<void>(write_all(STDERR_FILENO, bytes_of("\r" + line + "\033[K")));
}

bool can_draw() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 && (terminal == nullptr || terminal != std::string{"dumb"});
}

}  // namespace

Progress::Progress(std::string doing)
    : doing_(std::move(doing)),
      next_draw_(can_draw() ? Clock::now() + kQuietStart : Clock::time_point::max()) {}

Progress::~Progress() {
  if (drawn_) draw("");
}

void Progress::update(std::uint64_t done, std::uint64_t total) {
  const auto now = Clock::now();
  if (now < next_draw_ || total == 0) return;
  next_draw_ = now + kRedraw;
  drawn_ = true;
  const double share = static_cast<double>(std::min(done, total)) / static_cast<double>(total);
  const std::string bar(static_cast<std::size_t>(share * kWidth), '#');
  draw(fmt::format("{} [{:<{}}] {:3.0f}%", doing_, bar, kWidth, share * 100));
}

}  // namespace itrace::ctl
