#include "lib/base/log.h"

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <spdlog/async.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <syslog.h>
#include <systemd/sd-journal.h>

#include <atomic>
#include <cstdlib>

#include "lib/base/text.h"

namespace itrace::log {
namespace {

constexpr std::size_t kQueuedMessages = 4096;

std::atomic<bool> to_journal{false};

// Takes one FIELD=value a line. Values hold no newline, since they have been made printable.
class JournalSink final : public spdlog::sinks::base_sink<std::mutex> {
 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    const std::string text =
        fmt::format("PRIORITY={}\nSYSLOG_IDENTIFIER={}\nMESSAGE={}", priority(message.level),
                    std::string_view{message.logger_name.data(), message.logger_name.size()},
                    std::string_view{message.payload.data(), message.payload.size()});
    std::vector<iovec> fields;
    for (const std::string_view line : split(text, '\n')) {
      fields.push_back({const_cast<char*>(line.data()), line.size()});
    }
    ::sd_journal_sendv(fields.data(), static_cast<int>(fields.size()));
  }
  void flush_() override {}

 private:
  static int priority(spdlog::level::level_enum level) {
    if (level >= spdlog::level::err) return LOG_ERR;
    if (level == spdlog::level::warn) return LOG_WARNING;
    return level == spdlog::level::info ? LOG_INFO : LOG_DEBUG;
  }
};

bool stderr_is_journal() {
  const char* stream = ::secure_getenv("JOURNAL_STREAM");
  struct stat status {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &status) == 0 &&
         fmt::format("{}:{}", status.st_dev, status.st_ino) == stream;
}

spdlog::level::level_enum to_spdlog(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

}  // namespace

void start(const std::string& program) {
  to_journal = stderr_is_journal();
  spdlog::init_thread_pool(kQueuedMessages, 1);
  spdlog::set_default_logger(to_journal
                                 ? spdlog::create_async_nb<JournalSink>(program)
                                 : spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>(program));
  spdlog::set_pattern("%Y-%m-%d %H:%M:%S.%e %n %l: %v");
}

void stop() { spdlog::shutdown(); }

void set_level(Level level) { spdlog::set_level(to_spdlog(level)); }

void write(Level level, std::string_view message, const Fields& fields) {
  spdlog::logger* logger = spdlog::default_logger_raw();
  if (logger == nullptr || !logger->should_log(to_spdlog(level))) return;
  std::string text = printable(message);
  if (to_journal) {
    for (const auto& [name, value] : fields) {
      if (!value.empty()) text += fmt::format("\n{}={}", name, printable(value));
    }
  }
  logger->log(to_spdlog(level), spdlog::string_view_t{text});
}

}  // namespace itrace::log
