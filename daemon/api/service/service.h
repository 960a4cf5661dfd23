// The operations of the API, with their roles, validation, limits and audit log. gRPC and D-Bus
// only identify the caller and convert messages. proto/itrace/v1/recorder.proto describes each.
#pragma once

#include <map>

#include "daemon/api/service/caller.h"
#include "daemon/api/service/control.h"
#include "daemon/api/service/downloads.h"
#include "daemon/api/service/mailbox.h"
#include "daemon/api/service/watchers.h"
#include "daemon/loop/worker.h"
#include "daemon/store/store.h"

namespace itrace::api {

// Created and destroyed on the loop's thread. The operations may be called on any thread and never
// wait for the disk: the recorder's work is posted to the loop, and the store's to a worker.
class Service {
 public:
  Service(Loop& loop, RecorderControl& recorder, Store& store);
  ~Service();

  // Counts a request against the caller's rate, and checks its role. Without a `role`, any will
  // do, and the request has a rate of its own so that a busy client can still ask for the status.
  // Every operation does this for itself.
  Result<> admit(const Caller& caller, std::string_view action, std::optional<Role> role);

  void get_status(const Caller& caller, const v1::GetStatusRequest& request,
                  Reply<v1::Status> reply);
  void take_snapshot(const Caller& caller, const v1::TakeSnapshotRequest& request,
                     Reply<v1::Snapshot> reply);
  void list_snapshots(const Caller& caller, const v1::ListSnapshotsRequest& request,
                      Reply<v1::ListSnapshotsResponse> reply);
  void list_bugs(const Caller& caller, const v1::ListBugsRequest& request,
                 Reply<v1::ListBugsResponse> reply);
  void get_snapshot(const Caller& caller, const v1::GetSnapshotRequest& request,
                    Reply<v1::Snapshot> reply);
  void delete_snapshot(const Caller& caller, const v1::DeleteSnapshotRequest& request,
                       Reply<v1::DeleteSnapshotResponse> reply);
  void pin_snapshot(const Caller& caller, const v1::PinSnapshotRequest& request,
                    Reply<v1::Snapshot> reply);
  void pause(const Caller& caller, const v1::PauseRequest& request, Reply<v1::Status> reply);
  void resume(const Caller& caller, const v1::ResumeRequest& request, Reply<v1::Status> reply);
  void add_trigger(const Caller& caller, const v1::AddTriggerRequest& request,
                   Reply<v1::TriggerStatus> reply);
  void list_triggers(const Caller& caller, const v1::ListTriggersRequest& request,
                     Reply<v1::ListTriggersResponse> reply);
  void remove_trigger(const Caller& caller, const v1::RemoveTriggerRequest& request,
                      Reply<v1::RemoveTriggerResponse> reply);

  StreamResult<v1::SnapshotChunk> download_snapshot(const Caller& caller,
                                                    const v1::DownloadSnapshotRequest& request);
  // One message, when PT is free. The loan lasts as long as the stream.
  StreamResult<v1::LendResponse> lend(const Caller& caller, const v1::LendRequest& request);
  StreamResult<v1::Event> watch(const Caller& caller, const v1::WatchRequest& request);

 private:
  class Loan;
  class Taking;
  enum class Where { kHere, kLoop, kDisk };
  struct Operation {
    const char* action;
    std::optional<Role> role;
    Where where;
    std::string snapshot{};  // NOLINT(readability-redundant-member-init): the id that it is about.
  };

  // Admits the caller, and if the request is `valid` runs `work` with a reply that logs failures.
  template <typename T>
  void run(const Caller& caller, Operation operation, Result<> valid, Reply<T> reply,
           std::function<void(const Reply<T>&)> work);

  RecorderControl& recorder_;
  Store& store_;
  Loop& timers_;
  Mailbox loop_;
  RateLimiter rate_{kRequestsPerSecond, kRequestBurst};
  RateLimiter status_rate_{kRequestsPerSecond, kRequestBurst};
  Quota snapshot_quota_{"snapshots in progress", kSnapshots};
  Quota loan_quota_{"loans", kLoans};
  // Loop thread only. Kept here and not in the streams, so that they end before the recorder does.
  std::map<const Loan*, Token> loans_;
  Watchers watchers_;
  Token events_;
  Unsaved unsaved_;
  Downloads downloads_;
  Worker disk_;
};

}  // namespace itrace::api
