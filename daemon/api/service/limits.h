// What clients may cost the daemon. docs/grpc.md and docs/dbus.md state the same figures.
#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lib/base/error.h"
#include "lib/base/units.h"

namespace itrace::api {

using Clock = std::chrono::steady_clock;

inline constexpr int kMaxRequestBytes = 64 * kKiB;
inline constexpr std::size_t kMaxReasonBytes = 1024;
inline constexpr std::size_t kMaxCorrelationIdBytes = 128;
inline constexpr std::size_t kMaxNameBytes = 128;  // Ids, page tokens and triggers' names.
inline constexpr int kMaxTerms = 256;
inline constexpr std::uint32_t kDefaultPageSize = 100;
inline constexpr std::uint32_t kMaxPageSize = 1000;

inline constexpr double kRequestsPerSecond = 200;
inline constexpr double kRequestBurst = 400;
inline constexpr double kPolkitChecksPerSecond = 10;
inline constexpr double kPolkitCheckBurst = 50;

// A limit on things in progress.
struct Share {
  std::size_t each;  // For one identity.
  std::size_t total;
};
inline constexpr Share kConnections{256, 512};  // On each of the two gRPC endpoints.
inline constexpr Share kCalls{256, 512};        // Likewise.
inline constexpr Share kSnapshots{64, 128};  // Until they are saved, even if the client has gone.
inline constexpr Share kDownloads{8, 16};
inline constexpr Share kWatchers{32, 128};
inline constexpr Share kLoans{16, 16};
inline constexpr Share kPolkitChecks{8, 64};

inline constexpr std::size_t kMaxQueuedEvents = 256;  // For one watcher.
// A client that takes no data, or sends no request, for this long is cut off.
inline constexpr std::chrono::seconds kStallTimeout{60};

// A token bucket for each key. Any thread.
class RateLimiter {
 public:
  static constexpr std::size_t kMaxKeys = 4096;

  RateLimiter(double per_second, double burst) : per_second_(per_second), burst_(burst) {}
  bool allow(const std::string& key, Clock::time_point now = Clock::now());

 private:
  struct Bucket {
    double tokens;
    Clock::time_point at;
  };
  double tokens(const Bucket& bucket, Clock::time_point now) const;

  const double per_second_;
  const double burst_;
  std::mutex mutex_;
  std::map<std::string, Bucket> buckets_;
};

// Counts things in progress against a Share. Any thread; a slot may outlive its quota.
class Quota {
 public:
  using Slot = std::shared_ptr<void>;

  // `things` is a plural, for the refusal: "downloads".
  Quota(std::string things, Share share);
  // EAGAIN beyond the limit.
  Result<Slot> take(const std::string& identity);

 private:
  struct Counts;

  std::string things_;
  Share share_;
  std::shared_ptr<Counts> counts_;
};

}  // namespace itrace::api
