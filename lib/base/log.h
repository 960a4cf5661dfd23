// Logging through spdlog, behind a header that is cheap to include. Safe on any thread.
// Every message is made printable, so callers may pass text from traced programs as it is.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace itrace::log {

enum class Level { kDebug, kInfo, kWarning, kError };

// Journal fields such as {"MESSAGE_ID", "..."}. They are left out where the log is stderr.
using Fields = std::vector<std::pair<std::string, std::string>>;

// Logs to the journal if stderr is connected to it, and otherwise to stderr. From here on a
// background thread does the writing, behind a queue of 4096 messages that drops its oldest, so
// that a stuck reader never stalls the caller.
void start(const std::string& program);
// Writes out what is queued. Call it last.
void stop();
void set_level(Level level);

void write(Level level, std::string_view message, const Fields& fields = {});

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kDebug, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kError, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace itrace::log
