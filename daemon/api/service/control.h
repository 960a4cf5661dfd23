// What the API may ask of the recorder. Loop thread only, unless it says otherwise. Callbacks run
// there too, and no call waits for the disk.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "daemon/config/config.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/error.h"

namespace itrace {

// Something that lasts until its token is destroyed, which must happen on the loop thread.
using Token = std::shared_ptr<void>;

struct Requester {
  std::string name;
  bool is_root = false;
  bool may_read = false;
};

// A request for a snapshot that the API has found to be well formed.
struct SnapshotRequest {
  std::string reason;
  std::string correlation_id;
  Matcher match;
  std::set<std::uint32_t> cpus;
  Duration last{};
  Duration after{};
  // Since 1970, or zero. An `until_ns` is in the past.
  std::int64_t since_ns = 0;
  std::int64_t until_ns = 0;
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
};

class RecorderControl {
 public:
  virtual ~RecorderControl() = default;

  virtual v1::Status status() = 0;

  struct Taking {
    // With the id that the snapshot will have, unless the request is refused at once.
    std::function<void(const std::string&)> named;
    // Once, when the snapshot is durable or has failed: EINVAL for a CPU that is not there, ESRCH
    // if nothing matches and `who` may know that, EAGAIN if too many wait, ENOSPC if the store has
    // no room.
    std::function<void(Result<v1::Snapshot>)> done;
  };
  // Any thread. It stops the traces before it returns.
  virtual void take(const SnapshotRequest& request, const Requester& who, Taking taking) = 0;
  // Any thread. Stops the busy traces for a caller that has yet to be identified, for as long as
  // the result lives. Null if that has happened too much of late.
  virtual std::shared_ptr<void> anticipate_request() = 0;

  // Without a length, until resume().
  virtual void pause(std::optional<Duration> length) = 0;
  virtual void resume() = 0;
  // PT is free on return, and stays so while any token lives.
  virtual Token lend(v1::LendResponse& response) = 0;

  // EEXIST if the name is taken.
  virtual void add_trigger(TriggerConfig config,
                           std::function<void(Result<v1::TriggerStatus>)> done) = 0;
  virtual v1::ListTriggersResponse list_triggers() = 0;
  virtual Result<> remove_trigger(const std::string& name) = 0;

  // The one seen last is last. Valid until the loop goes on.
  virtual std::vector<const v1::Bug*> list_bugs(const Matcher& match, std::int64_t since_ns) = 0;

  virtual Token watch(std::function<void(const v1::Event&)> listener) = 0;

  // From logind's PrepareForSleep. With true, the rings are ready for sleep on return.
  virtual void prepare_for_sleep(bool sleeping) = 0;
};

}  // namespace itrace
