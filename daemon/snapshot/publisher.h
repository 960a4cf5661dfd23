// Takes each job from its copy to the store: gathers what it needs, and has it written. Loop thread
// only.
#pragma once

#include "daemon/process/inspector.h"
#include "daemon/snapshot/code_errand.h"
#include "daemon/snapshot/history.h"

namespace itrace {

class Store;

class Publisher {
 public:
  struct Means {
    const LossLog& losses;
    Tracker& tracker;
    Inspector& inspector;
    const PrivacyRules& privacy;
    CodeFetcher& fetcher;
    Store& store;
    std::vector<const HistoryPart*> sources;
    std::vector<std::shared_ptr<Witness>> witnesses;
  };

  Publisher(Loop& loop, Jobs& jobs, Means means);

  // Stops waiting for code: the daemon is about to exit.
  void hurry();

 private:
  struct Gathering {
    JobPtr job;
    std::shared_ptr<SnapshotInput> input;
    std::shared_ptr<CodeErrand> errand;
    std::shared_ptr<Timer> signal_wait;
  };

  void gather(const JobPtr& job);
  void gather_code(const JobPtr& job, const Mentions& mentions,
                   std::shared_ptr<const Testimony> testimony);
  // Passes on the jobs whose code has been saved, and whose signal is known.
  void advance();
  void write(const Job& job);

  Loop& loop_;
  Jobs& jobs_;
  const Means means_;
  std::list<Gathering> gathering_;
  Worker writer_{"itraced-write", Jobs::kMaxRequested + 2 * Jobs::kMaxTriggered};
};

}  // namespace itrace
