#include "daemon/triggers/exit/detector.h"

#include <bpf/libbpf.h>
#include <sys/wait.h>

#include "lib/base/text.h"

namespace itrace {
namespace {

// A machine may have thousands of failures a second, which must not keep the loop from other work.
constexpr std::size_t kReportsAtOnce = 256;

// Its programs run only while a trigger wants them.
class ExitDetector final : public Detector {
 public:
  explicit ExitDetector(const Surroundings& around) : around_(around) {}

  void arm(const RulePtr& rule, const Done& done) override {
    if (!rule->config.enabled || watch_) return done({});
    const Result<> opened = open();
    failure_ = opened ? "" : opened.error().describe();
    done(opened);
  }

  void prune() override {
    if (!around_.rules.watches(TriggerKind::kExit)) watch_.reset();
  }

  std::string problem(const Rule& /*rule*/) const override { return failure_; }

 private:
  struct Watch {
    BpfPrograms programs;
    std::unique_ptr<ring_buffer, decltype(&::ring_buffer__free)> ring{nullptr,
                                                                      &::ring_buffer__free};
    std::unique_ptr<FdWatch> readable;
    std::vector<exit_report> reports;
    std::uint32_t lost = 0;
  };

  Result<> open() {
    if (!around_.wait_watch) return fail(around_.wait_watch.error());
    ITRACE_TRY(programs, open_exit_watch());
    auto watch = std::make_unique<Watch>();
    watch->programs = std::move(programs);
    const auto take = [](void* list, void* report, std::size_t /*size*/) {
      auto& reports = *static_cast<std::vector<exit_report>*>(list);
      reports.push_back(*static_cast<const exit_report*>(report));
      return reports.size() < kReportsAtOnce ? 0 : -EAGAIN;
    };
    watch->ring.reset(
        ::ring_buffer__new(watch->programs.fd("exits"), take, &watch->reports, nullptr));
    if (!watch->ring) return fail_errno(errno, "mapping the ring of exits");
    watch->readable = std::make_unique<FdWatch>(around_.loop, watch->programs.fd("exits"));
    watch->readable->on_readable([this] { read(); });
    watch_ = std::move(watch);
    return {};
  }

  void read() {
    if (!watch_) return;
    if (::ring_buffer__consume(watch_->ring.get()) < 0)
      again_.start(Duration{}, [this] { read(); });
    around_.tracker.drain();
    for (const exit_report& report : std::exchange(watch_->reports, {})) {
      if (report.lost > watch_->lost)
        around_.intake.note_lost_exits(report.lost - std::exchange(watch_->lost, report.lost));
      // Two threads that end together may both be the last.
      if (std::exchange(last_, {report.pid, report.birth}) !=
          std::pair<std::int32_t, std::uint64_t>{report.pid, report.birth})
        offer(report);
    }
  }

  void offer(const exit_report& report) const {
    // That is how our own helpers end, and a snapshot of it would start another.
    if (report.sender.pid == ::getpid()) return;
    const auto code = static_cast<int>(report.code);
    Incident incident;
    incident.kind = TriggerKind::kExit;
    incident.subject = CaughtThread{report.pid, report.tid, report.cgroup_id};
    incident.time_ns =
        around_.clock.at(std::chrono::steady_clock::time_point{Duration{report.time_ns}});
    incident.signal = WTERMSIG(code);
    if (incident.signal == 0) incident.exit_status = WEXITSTATUS(code);
    if (report.sender.pid != 0) {
      v1::SignalDetails::Sender& sender =
          *incident.facts.mutable_signal_details()->mutable_sender();
      sender.set_pid(report.sender.pid);
      sender.set_uid(report.sender.uid);
      sender.set_name(valid_utf8(load_string(object_bytes(report.sender.name), 0)));
    }
    around_.intake.report(std::move(incident));
  }

  const Surroundings& around_;
  std::unique_ptr<Watch> watch_;
  Timer again_{around_.loop};
  std::pair<std::int32_t, std::uint64_t> last_;
  std::string failure_;
};

}  // namespace

std::unique_ptr<Detector> make_exit_detector(const Surroundings& around) {
  return std::make_unique<ExitDetector>(around);
}

}  // namespace itrace
