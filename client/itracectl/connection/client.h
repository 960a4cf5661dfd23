// A connection to one daemon. This header keeps gRPC out of its users.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "client/itracectl/connection/command.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace::ctl {

// Every call blocks. A request that the daemon calls invalid fails with kWrongUsage, and a lost
// connection with ECONNRESET.
class Client {
 public:
  // The local daemon, or the one --host. Wrong usage if there are several.
  static Result<Client> connect(const Globals& globals);

  Client(Client&& other) noexcept;
  ~Client();

  // Empty for the local daemon.
  const std::string& host() const;

  Result<v1::Status> status();
  Result<v1::Snapshot> take(v1::TakeSnapshotRequest request);
  // Every page.
  Result<v1::ListSnapshotsResponse> list(v1::ListSnapshotsRequest request);
  Result<v1::ListBugsResponse> list_bugs(const v1::ListBugsRequest& request);
  Result<v1::Snapshot> get(const std::string& id);
  Result<v1::DeleteSnapshotResponse> remove(const std::string& id);
  Result<v1::Snapshot> pin(const std::string& id, bool pinned);
  Result<v1::Status> pause(const v1::PauseRequest& request);
  Result<v1::Status> resume();
  Result<v1::TriggerStatus> add_trigger(const v1::AddTriggerRequest& request);
  Result<v1::ListTriggersResponse> list_triggers();
  Result<v1::RemoveTriggerResponse> remove_trigger(const std::string& name);

  // A callback's failure ends these two.
  Result<> download(const v1::DownloadSnapshotRequest& request,
                    const std::function<Result<>(const v1::SnapshotChunk&)>& received);
  // No event is missed from the moment that `ready` is called.
  Result<> watch(const std::function<void()>& ready,
                 const std::function<Result<>(const v1::Event&)>& received);
  // Runs `borrower` while Intel PT is free. If the loan ends early, `lost` runs on another thread.
  Result<> lend(const std::function<void(const v1::LendResponse&)>& borrower,
                const std::function<void()>& lost);

  // Replaces a connection that was lost.
  Result<> reconnect();

 private:
  struct Impl;
  explicit Client(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

}  // namespace itrace::ctl
