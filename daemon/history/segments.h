// The long history on the disk: a file for each minute or so, named by its start, in which each
// part follows a Header as a zstd frame with a checksum. A daemon never appends to another's file,
// so a torn tail costs only itself.
#pragma once

#include <deque>
#include <mutex>

#include "daemon/store/store.h"
#include "itrace/v1/history.pb.h"

namespace itrace {

// Times are in nanoseconds since 1970. Only one thread may open, append and expire.
class Segments {
 public:
  // It takes at most this part of the store's max_size.
  static constexpr std::uint64_t kShareOfStore = 10;

  explicit Segments(Store& store) : store_(store), folder_(store.path() + "/history") {}

  // Finds what earlier daemons have left.
  void open();
  // Durable on return. The oldest files make room for it.
  Result<> append(const v1::History::Part& part);
  void expire(std::int64_t before_ns);

  // Any thread. The parts that overlap the span, newest first, for as long as `go_on` says.
  void read(std::int64_t from_ns, std::int64_t to_ns,
            const std::function<bool(v1::History::Part&)>& go_on) const;

  struct Extent {
    std::int64_t start_ns = 0;  // Both are zero while it is empty.
    std::int64_t end_ns = 0;
    std::uint64_t bytes = 0;
  };
  // Any thread. It never waits for the disk.
  Extent extent() const;

 private:
  struct Segment {
    Extent extent;
    std::vector<std::shared_ptr<CodeReservation>> room;
  };

  std::string path_of(std::int64_t start_ns) const;
  Result<> begin(std::int64_t start_ns);
  Result<std::shared_ptr<CodeReservation>> reserve(std::uint64_t bytes);
  bool drop_oldest();

  Store& store_;
  const std::string folder_;
  UniqueFd file_;             // The last segment, while it is being added to.
  bool had_room_ = false;     // For the latest part.
  mutable std::mutex mutex_;  // For changes to the rest.
  std::deque<Segment> segments_;
};

}  // namespace itrace
