// itraced: puts the parts together, and talks to systemd.

#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <csignal>
#include <filesystem>

#include "daemon/api/api.h"
#include "daemon/main/arguments.h"
#include "daemon/recorder/recorder.h"
#include "daemon/store/store.h"
#include "daemon/tables/tables.h"
#include "lib/base/log.h"
#include "lib/base/text.h"
#include "lib/base/unix_address.h"

// For jemalloc. glibc's allocator scatters what lives long among the snapshots' copies of the
// process table, and its heap creeps up for hours. Most threads are idle, and would sit on a cache
// or an arena of their own. The background thread gives memory back when nothing else happens.
const char* malloc_conf =
    "narenas:4,tcache:false,background_thread:true,max_background_threads:1,dirty_decay_ms:1000";

namespace itrace {
namespace {

using namespace std::chrono_literals;

constexpr auto kVacuumEvery = 1min;
// A thread may be stuck on somebody's hung mount. After this long, SIGALRM ends the process.
constexpr unsigned kSecondsToExit = 30;

void notify(const std::string& state) { ::sd_notify(0, state.c_str()); }

// Before any thread starts, so that all of them inherit the mask.
Result<UniqueFd> take_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) ::sigaddset(&signals, signal);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  UniqueFd fd{::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)};
  if (!fd) return fail_errno(errno, "taking over signals");
  return fd;
}

void tune_process() {
  // The machine may be overloaded just when its history is wanted. Every thread and helper inherits
  // this, and those that do bulk work give it up. A priority that was chosen for us stays.
  if (::getpriority(PRIO_PROCESS, 0) == 0) ::setpriority(PRIO_PROCESS, 0, PRIO_MIN);
  if (rlimit files{}; ::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;  // Each CPU takes a dozen.
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
}

Result<UniqueFd> claim_runtime_dir(const std::string& path) {
  std::error_code error;
  if (std::filesystem::create_directories(path, error)) ::chmod(path.c_str(), 0755);
  if (error)
    return fail_errno(error.value(), "creating " + printable(path),
                      "run as root, or choose another --runtime-dir");
  ITRACE_CHECK(unix_address(path + "/" ITRACE_REQUEST_SOCKET_NAME));
  auto lock = open_file(path + "/itraced.lock", O_RDWR | O_CREAT, 0600);
  if (!lock)
    return fail(lock.error().code, lock.error().message,
                "run as root, or choose another --runtime-dir");
  // A lock of the process and not of the descriptor, which a child would hold until its exec.
  if (::lockf(lock->get(), F_TLOCK, 0) != 0) {
    return fail(EEXIST, "another itraced is running in " + printable(path),
                "stop it, or choose another --runtime-dir");
  }
  return lock;
}

class Daemon {
 public:
  Daemon(Arguments arguments, UniqueFd signals)
      : arguments_(std::move(arguments)),
        signals_(std::move(signals)),
        signal_watch_(loop_, signals_.get()),
        heartbeat_(loop_),
        vacuum_timer_(loop_) {}

  Result<> run(const Config& config) {
    ITRACE_TRY(lock, claim_runtime_dir(arguments_.runtime_dir));
    lock_ = std::move(lock);
    ITRACE_TRY(store, Store::open(arguments_.state_dir, config.store));
    store_ = std::move(store);
    store_->on_removed([this](const std::string& id, const std::string& why) {
      loop_.post([this, id, why] { recorder_->bulletin().announce_removal(id, why); });
    });
    ITRACE_TRY(code, CodeCache::open(*store_, config.code));
    code_ = std::move(code);
    const bool supervised =
        arguments_.external_keeper || (::secure_getenv("NOTIFY_SOCKET") != nullptr &&
                                       ::secure_getenv("INVOCATION_ID") != nullptr);
    ITRACE_TRY(recorder, Recorder::start(loop_, *store_, *code_, config,
                                         {arguments_.runtime_dir, supervised}));
    recorder_ = std::move(recorder);

    Api::Options options{arguments_.runtime_dir + "/itraced.sock", {}};
    if (::sd_listen_fds(0) >= 1) options.activated_socket.reset(SD_LISTEN_FDS_START);
    auto api = Api::start(loop_, *recorder_, *store_, config, std::move(options));
    if (!api) {
      if (!recorder_->status().adopted()) recorder_->shut_down();
      return fail(api.error());
    }
    api_ = std::move(*api);
    events_ = recorder_->watch([this](const v1::Event&) { report_status(); });
    signal_watch_.on_readable([this] { on_signals(); });
    beat();
    vacuum();
    notify("READY=1");
    log::info("ready on {}/itraced.sock", arguments_.runtime_dir);
    loop_.run();

    ::alarm(kSecondsToExit);
    events_.reset();
    api_.reset();
    recorder_->shut_down();
    log::info("stopped");
    return {};
  }

 private:
  void on_signals() {
    for (signalfd_siginfo signal{};
         ::read(signals_.get(), &signal, sizeof signal) == sizeof signal;) {
      if (signal.ssi_signo == SIGHUP) {
        reload();
      } else if (std::exchange(stopping_, true)) {
        loop_.stop();
      } else {
        notify("STOPPING=1");
        recorder_->finish_work([this] { loop_.stop(); });
      }
    }
  }

  Result<> apply_config() {
    ITRACE_TRY(config, load_config(arguments_.config, default_source_configs()));
    ITRACE_CHECK(config.courier.files);
    ITRACE_TRY(layout, recorder_->plan(config));
    ITRACE_CHECK(api_->configure(config));
    // Nothing from here on can fail, so a configuration applies whole or not at all.
    log::set_level(config.log_level);
    store_->configure(config.store);
    code_->configure(config.code);
    vacuum();
    recorder_->configure(config, std::move(layout));
    return {};
  }

  void reload() {
    const auto now = std::chrono::steady_clock::now().time_since_epoch();
    notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / 1us));
    const Result<> applied = apply_config();
    const std::string problem = applied ? ""
                                        : "the reload failed, and recording goes on as before: " +
                                              applied.error().describe();
    recorder_->set_config_problem(problem);
    log::write(applied ? log::Level::kInfo : log::Level::kError,
               applied ? "reloaded the configuration" : problem);
    report_status();
    notify("READY=1");
  }

  // From the loop, so that systemd notices if that ever hangs.
  void beat() {
    std::uint64_t microseconds = 0;
    const bool watched = ::sd_watchdog_enabled(0, &microseconds) > 0;
    if (watched) notify("WATCHDOG=1");
    report_status();
    heartbeat_.start(
        watched ? std::min<Duration>(std::chrono::microseconds{microseconds / 3}, 10s) : 10s,
        [this] { beat(); });
  }

  void report_status() {
    if (std::string summary = recorder_->summary(); summary != summary_) {
      summary_ = std::move(summary);
      notify("STATUS=" + summary_);
    }
  }

  void vacuum() {
    (void)housekeeper_.try_post([this] { store_->vacuum(); });
    vacuum_timer_.start(kVacuumEvery, [this] { vacuum(); });
  }

  const Arguments arguments_;
  UniqueFd lock_;
  Loop loop_;
  UniqueFd signals_;
  FdWatch signal_watch_;
  Timer heartbeat_;
  Timer vacuum_timer_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<CodeCache> code_;
  std::unique_ptr<Recorder> recorder_;
  std::unique_ptr<Api> api_;
  Token events_;
  std::string summary_;
  bool stopping_ = false;
  Worker housekeeper_{"itraced-vacuum", 1};
};

Result<> run(const Arguments& arguments, UniqueFd signals) {
  ITRACE_TRY(config, load_config(arguments.config, default_source_configs()));
  ITRACE_CHECK(Api::check(config));
  if (arguments.check_machine) ITRACE_CHECK(Recorder::check_machine(config));
  if (arguments.check_config || arguments.check_machine) {
    ITRACE_CHECK(config.courier.files);
    fmt::print("The configuration is valid.\n");
    return {};
  }
  log::set_level(config.log_level);
  if (!config.courier.files) log::warn("{}", config.courier.files.error().describe());
  return Daemon{arguments, std::move(signals)}.run(config);
}

}  // namespace
}  // namespace itrace

int main(int argc, char** argv) {
  using namespace itrace;
  const auto parsed = parse_arguments(argc, argv);
  if (const int* status = std::get_if<int>(&parsed)) return *status;
  tune_process();
  auto signals = take_signals();
  log::start("itraced");
  const Result<> outcome =
      signals ? run(std::get<Arguments>(parsed), std::move(*signals)) : fail(signals.error());
  if (!outcome) {
    log::error("{}", outcome.error().describe());
    notify(fmt::format("STATUS={}\nERRNO={}", printable(outcome.error().describe()),
                       outcome.error().code));
  }
  log::stop();
  return outcome ? 0 : 1;
}
