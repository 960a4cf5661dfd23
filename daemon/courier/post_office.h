// Makes parcels of new snapshots, keeps the outbox on the disk, and has them delivered. It goes by
// what the store holds and not by events, so a snapshot is sent however the daemon was stopped.
// Each destination has a thread, so that none waits for another. Loop thread only.
#pragma once

#include "daemon/bugs/ledger.h"
#include "daemon/courier/carrier.h"
#include "daemon/courier/outbox.h"
#include "daemon/loop/inbox.h"

namespace itrace {

class PostOffice {
 public:
  PostOffice(Loop& loop, Store& store, const BugLedger& bugs);
  // Writes the outbox.
  ~PostOffice();

  void configure(const Config& config);
  // The store may have something new.
  void wake();
  void describe(v1::Status& status) const;

 private:
  struct Settings {
    CourierConfig courier;
    Matcher excluded;
  };
  struct Lane {
    explicit Lane(Store& store) : carrier("itraced-send", store) {}
    Carrier carrier;
    bool busy = false;
  };

  // On the clerk's thread. Null if it should wait for its signature.
  std::optional<std::vector<state::Parcel>> pack(Carrier& clerk, const std::string& id,
                                                 const Settings& settings, bool waits);
  void accept(const std::string& id, std::vector<state::Parcel> parcels);
  void dispatch(const std::string& destination);
  void protect();
  void save();

  Loop& loop_;
  Store& store_;
  const BugLedger& bugs_;
  const std::string path_;
  Inbox inbox_;
  const std::function<void(Task)> to_loop_ = inbox_.sender();
  std::shared_ptr<const Settings> settings_;
  Outbox outbox_;
  bool in_use_ = false;                  // There is an outbox.
  std::map<std::string, Timer> pauses_;  // By destination.
  // When each new snapshot was first seen.
  std::map<std::string, std::chrono::steady_clock::time_point> unsorted_since_;
  Timer look_timer_;
  bool sorting_ = false;
  bool woken_meanwhile_ = false;
  bool saving_ = false;
  bool unsaved_ = false;
  std::string problem_;
  // Started when they are first needed.
  std::optional<Carrier> clerk_;
  std::list<Lane> lanes_;
};

}  // namespace itrace
