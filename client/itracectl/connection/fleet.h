// The snapshots that a fleet has uploaded. It answers as a daemon would.
#pragma once

#include "client/itracectl/connection/source.h"
#include "itrace/v1/fleet.pb.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/bucket/bucket.h"
#include "lib/bucket/keys.h"

namespace itrace::ctl {

class Fleet {
 public:
  static constexpr std::size_t kMostListed = 500'000;

  // By --store and the AWS_* variables.
  static Result<Fleet> open(const Globals& globals);

  // These read keys, and none older than they must. Oldest first.
  Result<v1::ListSnapshotsResponse> list(const v1::ListSnapshotsRequest& request);
  // The fleet id of the latest that matches, or an empty one.
  Result<std::string> latest(const v1::ListSnapshotsRequest& request);
  Result<v1::ListBugsResponse> list_bugs(const v1::ListSnapshotsRequest& request);
  // `id` may go on as a fleet id does. Its `path` is that of its archive.
  Result<v1::StoredSnapshot> get(const std::string& id);

  // Into a temporary folder. With kLater, each file of code comes when open_regular_file() is first
  // asked for it.
  enum class Code : std::uint8_t { kNow, kLater };
  Result<LocalSource> fetch(const v1::StoredSnapshot& stored, Code code);

 private:
  explicit Fleet(std::shared_ptr<Bucket> bucket) : bucket_(std::move(bucket)) {}

  Result<std::vector<bucket::Listed>> find(const v1::ListSnapshotsRequest& request,
                                           std::size_t newest);
  Result<v1::StoredSnapshot> read_summary(const bucket::Listed& listed);

  std::shared_ptr<Bucket> bucket_;
};

}  // namespace itrace::ctl
