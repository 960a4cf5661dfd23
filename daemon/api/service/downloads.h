// Turns snapshots into `.itrace` bytes, a chunk at a time, on a thread of its own.
#pragma once

#include <atomic>
#include <map>

#include "daemon/api/service/caller.h"
#include "daemon/api/service/limits.h"
#include "daemon/api/service/mailbox.h"
#include "daemon/api/service/stream.h"
#include "daemon/api/service/unsaved.h"
#include "daemon/loop/worker.h"

namespace itrace {
class Store;
namespace v1 {
class SnapshotChunk;
}
}  // namespace itrace

namespace itrace::api {

class Downloads {
 public:
  Downloads(Store& store, Unsaved& unsaved);
  ~Downloads();

  // Any thread. A bad id or offset is the stream's first reply. The snapshot stays whole from then
  // until the stream is destroyed, even if it is deleted.
  StreamResult<v1::SnapshotChunk> start(const Caller& caller, const std::string& id,
                                        std::uint64_t offset);

 private:
  class Job;
  class Handle;

  void advance_once_saved(std::uint64_t key, const Reply<std::optional<v1::SnapshotChunk>>& reply);
  void advance(std::uint64_t key, const Reply<std::optional<v1::SnapshotChunk>>& reply);

  Store& store_;
  Unsaved& unsaved_;
  Quota quota_{"downloads", kDownloads};
  std::atomic<std::uint64_t> next_key_ = 0;
  // The worker's alone. Kept here and not in the streams, so that they end before the store does.
  std::map<std::uint64_t, std::unique_ptr<Job>> jobs_;
  Mailbox mailbox_;
  Worker worker_;
};

}  // namespace itrace::api
