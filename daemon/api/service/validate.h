// Checks what clients send, before the recorder or the store sees it. Failures are EINVAL.
#pragma once

#include "daemon/api/service/control.h"
#include "daemon/store/store.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace::api {

Result<> validate_id(const std::string& id);
Result<SnapshotRequest> to_request(const v1::TakeSnapshotRequest& request);
Result<std::optional<Duration>> to_length(const v1::PauseRequest& request);
Result<TriggerConfig> to_trigger(const v1::AddTriggerRequest& request);
Result<> validate(const v1::RemoveTriggerRequest& request);
Result<ListQuery> to_query(const v1::ListSnapshotsRequest& request);
Result<ListQuery> to_query(const v1::ListBugsRequest& request);

}  // namespace itrace::api
