#include "daemon/api/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <condition_variable>

#include "daemon/api/service/service.h"
#include "lib/base/log.h"

namespace itrace::api {
namespace {

using prometheus::MetricType;
using Families = std::vector<prometheus::MetricFamily>;
using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr std::chrono::seconds kScrapeTimeout{5};

double seconds(std::uint64_t ns) { return static_cast<double>(ns) / 1e9; }

// Names that end in "_total" are counters, and the rest gauges.
template <typename Number>
void add(Families& families, const std::string& name, const char* help, Number value,
         Labels labels = {}) {
  auto family = std::find_if(families.begin(), families.end(),
                             [&](const auto& other) { return other.name == name; });
  if (family == families.end()) {
    const auto type = name.ends_with("_total") ? MetricType::Counter : MetricType::Gauge;
    family = families.insert(family, {name, help, type, {}});
  }
  prometheus::ClientMetric& metric = family->metric.emplace_back();
  metric.label = std::move(labels);
  metric.counter.value = static_cast<double>(value);
  metric.gauge.value = static_cast<double>(value);
}

void add_recording(Families& out, const v1::Status& status) {
  for (const v1::SourceStatus& source : status.sources()) {
    const Labels labels{{"source", source.name()}};
    add(out, "itraced_source_recording", "Whether the source is recording",
        source.state() == "recording", labels);
    add(out, "itraced_history_seconds", "The least history that any CPU holds",
        seconds(source.history_ns()), labels);
  }
  add(out, "itraced_losses_total", "Gaps of every kind", status.counters().losses());
  add(out, "itraced_lost_records_total", "Records that the kernel dropped",
      status.counters().lost_records());
  add(out, "itraced_ring_bytes", "Memory in rings", status.memory().ring_bytes());
  for (const v1::TriggerStatus& trigger : status.triggers()) {
    const Labels labels{{"trigger", trigger.name()}};
    add(out, "itraced_trigger_fired_total", "Times that the trigger fired", trigger.fired(),
        labels);
    add(out, "itraced_trigger_suppressed_total", "Times that the trigger was suppressed",
        trigger.suppressed(), labels);
  }
}

void add_snapshots(Families& out, const v1::Status& status) {
  const v1::Counters& counters = status.counters();
  add(out, "itraced_snapshots_saved_total", "Snapshots saved", counters.snapshots_saved());
  add(out, "itraced_snapshots_failed_total", "Snapshots that could not be saved",
      counters.snapshots_failed());
  add(out, "itraced_snapshot_seconds_total", "Time from request to durable snapshot",
      seconds(counters.snapshot_time_ns()));
  add(out, "itraced_store_snapshots", "Snapshots in the store", status.store().snapshots());
  add(out, "itraced_store_bytes", "Size of the store", status.store().size_bytes());
  add(out, "itraced_store_limit_bytes", "Greatest size of the store",
      status.store().max_size_bytes());
  add(out, "itraced_store_free_bytes", "Free space on the store's file system",
      status.store().free_bytes());
  add(out, "itraced_long_history_bytes", "Size of the long history", status.history().size_bytes());
  for (const v1::Bug& bug : status.recent_bugs()) {
    add(out, "itraced_crashes_total", "Crashes of each recent bug, saved or not", bug.count(),
        {{"signature", bug.signature()},
         {"site", bug.site()},
         {"exe", bug.processes().empty() ? "" : bug.processes().rbegin()->exe()}});
  }
}

void add_destinations(Families& out, const v1::Status& status) {
  for (const v1::DestinationStatus& each : status.destinations()) {
    const Labels labels{{"destination", each.name()}};
    add(out, "itraced_outbox_waiting", "Notifications or uploads that wait", each.waiting(),
        labels);
    add(out, "itraced_outbox_oldest_seconds", "How long the oldest of them has waited",
        each.has_waiting_since()
            ? std::max<std::int64_t>(
                  status.clock().wall().seconds() - each.waiting_since().seconds(), 0)
            : 0,
        labels);
    add(out, "itraced_outbox_sent_total", "Those that arrived", each.sent(), labels);
    add(out, "itraced_outbox_failures_total", "Tries that failed", each.failures(), labels);
    add(out, "itraced_outbox_dropped_total", "Those that were given up", each.dropped(), labels);
  }
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(Service& service) : service_(service) {}

  Families Collect() const override {
    const auto status = ask();
    Families families;
    add(families, "itraced_up", "Whether the recorder answered", status.has_value());
    if (status) {
      add_recording(families, *status);
      add_snapshots(families, *status);
      add_destinations(families, *status);
    }
    return families;
  }

  // A scrape waits for the loop, which is about to wait for the scrape's thread.
  void close() {
    const std::lock_guard lock{shared_->mutex};
    shared_->closed = true;
    shared_->changed.notify_all();
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    bool closed = false;
  };

  Result<v1::Status> ask() const {
    const auto answer = std::make_shared<std::optional<Result<v1::Status>>>();
    const Caller caller{"metrics", "the metrics endpoint", {Role::kRead}, {}, {}};
    service_.get_status(caller, {}, [answer, shared = shared_](Result<v1::Status> status) {
      const std::lock_guard lock{shared->mutex};
      *answer = std::move(status);
      shared->changed.notify_all();
    });
    std::unique_lock lock{shared_->mutex};
    shared_->changed.wait_for(lock, kScrapeTimeout,
                              [&] { return answer->has_value() || shared_->closed; });
    return answer->value_or(fail(ETIMEDOUT, "the recorder did not answer"));
  }

  Service& service_;
  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

class MetricsImpl final : public Metrics {
 public:
  MetricsImpl(Service& service, const std::string& address)
      : collector_(std::make_shared<Collector>(service)),
        exposer_(std::vector<std::string>{"listening_ports", address, "num_threads", "2",
                                          "request_timeout_ms", "5000"}) {
    exposer_.RegisterCollectable(collector_);
  }
  ~MetricsImpl() override { collector_->close(); }

 private:
  std::shared_ptr<Collector> collector_;
  prometheus::Exposer exposer_;
};

}  // namespace

Result<std::unique_ptr<Metrics>> Metrics::start(Service& service, const std::string& address) {
  try {
    auto metrics =
        std::make_unique<MetricsImpl>(service, address.substr(address.starts_with(':') ? 1 : 0));
    log::info("serving metrics on {}", address);
    return metrics;
  } catch (const std::exception&) {
    return fail(EADDRINUSE, "[metrics] listen: cannot listen on " + address,
                "give an address of this machine, and a port that is free");
  }
}

}  // namespace itrace::api
