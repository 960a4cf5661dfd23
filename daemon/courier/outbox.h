// What waits to be sent, to whom, and when it is tried next. It does no I/O and reads no clock.
#pragma once

#include <deque>
#include <list>
#include <map>
#include <set>

#include "itrace/state/courier.pb.h"
#include "itrace/v1/recorder.pb.h"
#include "lib/base/error.h"
#include "lib/base/units.h"

namespace itrace {

class Outbox {
 public:
  using Parcel = state::Parcel;

  static constexpr const char* kUpload = "upload";
  // Beyond these, the service with the most loses its oldest.
  static constexpr std::size_t kMostAlerts = 128;  // For each receiver.
  static constexpr std::size_t kMostUploads = 1024;
  static constexpr std::size_t kMostTold = 2048;
  static constexpr Duration kLongestPause = std::chrono::minutes{1};
  // An upload is tried for as long as its snapshot is in the store.
  static constexpr Duration kAlertLife = std::chrono::hours{1};

  void restore(const state::Outbox& saved);
  state::Outbox save() const;
  // Parcels for any other are dropped. A new one counts as told of the `known` signatures.
  void set_destinations(const std::set<std::string>& names, const std::vector<std::string>& known);

  // `ids` are all that the store has. Forgets what is gone, and returns those that are new.
  std::vector<std::string> reconcile(const std::vector<std::string>& ids);
  void mark_sorted(const std::string& id) { sorted_.insert(id); }
  // With `only_news`, it is left out if its destination has had one like it.
  void add(Parcel parcel, bool only_news);
  std::set<std::string> waiting_uploads() const;

  // The one to try now, if any. That destination then gets none until finish().
  const Parcel* take(const std::string& destination);
  // Returns for how long the destination should be left alone. EBADMSG gives the parcel up.
  Duration finish(const Parcel& tried, const Result<>& outcome, std::int64_t now_ns);

  void describe(v1::Status& status) const;

 private:
  struct Destination {
    std::list<Parcel> parcels;  // Oldest first.
    std::deque<std::string> told;
    bool busy = false;
    unsigned failures_in_a_row = 0;
    v1::DestinationStatus counts;
  };

  static void drop(Destination& destination, std::list<Parcel>::iterator parcel,
                   const std::string& why);

  std::set<std::string> sorted_;
  std::map<std::string, Destination> destinations_;
};

}  // namespace itrace
