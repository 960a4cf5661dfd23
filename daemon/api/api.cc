#include "daemon/api/api.h"

#include "daemon/api/dbus/endpoint.h"
#include "daemon/api/grpc/local_endpoint.h"
#include "daemon/api/grpc/remote_endpoint.h"
#include "daemon/api/metrics.h"
#include "daemon/api/service/service.h"

namespace itrace {
namespace {

class ApiImpl final : public Api {
 public:
  ApiImpl(Loop& loop, RecorderControl& recorder, Store& store)
      : loop_(loop),
        recorder_(recorder),
        store_(store),
        service_(loop, recorder, store),
        remote_(loop, service_) {}

  Result<> listen(Options options) {
    ITRACE_TRY(local,
               api::LocalEndpoint::start(
                   loop_, service_,
                   {std::move(options.socket_path), std::move(options.activated_socket)}, group_));
    local_ = std::move(local);
    return {};
  }

  Result<> configure(const Config& config) override {
    const std::string old_metrics = metrics_address_;
    auto outcome = serve_metrics(config.metrics_listen);
    if (outcome) outcome = remote_.configure(config.remote);
    if (!outcome) {
      std::ignore = serve_metrics(old_metrics);  // The first failure is the one to report.
      return outcome;
    }
    group_ = api::find_itrace_group();
    local_->set_group(group_);
    if (!config.dbus) {
      bus_.reset();
    } else if (!bus_) {
      bus_ = api::BusEndpoint::start(loop_, service_, recorder_, store_, group_);
    } else {
      bus_->set_group(group_);
    }
    return {};
  }

 private:
  Result<> serve_metrics(const std::string& address) {
    if (address == metrics_address_) return {};
    metrics_.reset();
    metrics_address_.clear();
    if (address.empty()) return {};
    ITRACE_TRY(metrics, api::Metrics::start(service_, address));
    metrics_ = std::move(metrics);
    metrics_address_ = address;
    return {};
  }

  Loop& loop_;
  RecorderControl& recorder_;
  Store& store_;
  std::optional<gid_t> group_ = api::find_itrace_group();
  api::Service service_;  // Outlives the adapters.
  std::unique_ptr<api::LocalEndpoint> local_;
  api::RemoteEndpoint remote_;
  std::string metrics_address_;
  std::unique_ptr<api::Metrics> metrics_;
  std::unique_ptr<api::BusEndpoint> bus_;
};

}  // namespace

Result<std::unique_ptr<Api>> Api::start(Loop& loop, RecorderControl& recorder, Store& store,
                                        const Config& config, Options options) {
  auto api = std::make_unique<ApiImpl>(loop, recorder, store);
  ITRACE_CHECK(api->listen(std::move(options)));
  ITRACE_CHECK(api->configure(config));
  return api;
}

Result<> Api::check(const Config& config) {
  if (!config.remote.listen.empty()) ITRACE_CHECK(api::load_pem_files(config.remote));
  return {};
}

}  // namespace itrace
