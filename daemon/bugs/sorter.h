// Has each saved crash analysed, and keeps the ledger of bugs on the disk. Loop thread only.
#pragma once

#include <set>

#include "daemon/bugs/ledger.h"
#include "daemon/helper/helper.h"
#include "daemon/loop/inbox.h"
#include "daemon/loop/worker.h"

namespace itrace {

class Store;

class Sorter {
 public:
  // Reads the ledger, and begins with the crashes that have no analysis yet.
  Sorter(Loop& loop, Store& store, BugLedger& ledger);
  // Writes the ledger.
  ~Sorter();

  // The store may have a new crash.
  void wake();
  // Why no crash can be analysed, or empty.
  const std::string& problem() const { return problem_; }

  Signal<const v1::Snapshot&, const v1::Bug&> analysed;

 private:
  // These three run on the worker. The first is false when there is nothing left to do.
  bool analyse_next();
  Result<v1::Analysis> analyse(const v1::Snapshot& snapshot);
  void write(const std::string& content) const;

  std::string serialize() const;
  void save_soon();
  void look_later();

  Store& store_;
  BugLedger& ledger_;
  Inbox inbox_;
  const std::function<void(Task)> to_loop_ = inbox_.sender();
  Timer save_timer_;
  Timer rest_timer_;
  Timer look_timer_;
  std::string problem_;
  std::atomic<bool> waking_ = false;
  std::atomic<int> unwritten_ = 0;  // Versions of the ledger that wait for the worker.

  // The worker's.
  std::set<std::string> passed_;     // Snapshots that are no crashes, or damaged.
  std::set<std::uint64_t> harmful_;  // Fingerprints of crashes that the analyst has failed on.
  Helper analyst_{Helper::kAnalyst};
  std::optional<Worker> worker_{std::in_place, "itraced-sort", 8};
};

}  // namespace itrace
