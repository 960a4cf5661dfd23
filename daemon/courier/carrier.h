// A thread with an analyst and a courier of its own. All but post() and the destructor are for
// tasks on that thread, and block.
#pragma once

#include "daemon/config/config.h"
#include "daemon/helper/helper.h"
#include "daemon/loop/worker.h"
#include "itrace/state/courier.pb.h"

namespace itrace {

class Store;

class Carrier {
 public:
  Carrier(const std::string& name, Store& store) : store_(store), worker_(name, 4) {}
  ~Carrier();

  [[nodiscard]] bool post(Task task) { return worker_.try_post(std::move(task)); }

  // All of an alert that the snapshot itself can tell.
  v1::Alert write_alert(const v1::Snapshot& snapshot);
  // EBADMSG if it is no use to try again.
  Result<> notify(const state::Parcel& parcel, const NotifyConfig& config);
  // The same. It brings the parcel's `unfinished` up to date.
  Result<> upload(state::Parcel& parcel, const UploadConfig& config, const Matcher& excluded);

 private:
  Result<UniqueFd> open_folder(const std::string& id);
  Result<UniqueFd> redact(const v1::Snapshot& snapshot, int folder, state::Parcel& parcel);
  Result<> send(state::Errand& errand, const std::string& ca, const Helper::Files& files);

  Store& store_;
  Helper analyst_{Helper::kAnalyst};
  Helper courier_{Helper::kCourier};
  Worker worker_;
};

}  // namespace itrace
