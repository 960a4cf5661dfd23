// Tells the log and those who watch what has happened, and counts it. It only listens. Loop thread
// only.
#pragma once

#include "daemon/capture/jobs.h"
#include "daemon/rings/losses.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace {

class Bulletin {
 public:
  Bulletin(LossLog& losses, Jobs& jobs);

  // The listener hears for as long as the result lives.
  std::shared_ptr<void> watch(std::function<void(const v1::Event&)> listener);
  void publish(const std::string& kind, const std::string& message, v1::Event event = {});
  void announce_removal(const std::string& id, const std::string& why);
  void announce_analysis(const v1::Snapshot& snapshot, const v1::Bug& bug);

  const v1::Counters& counters() const { return counters_; }
  // Empty once a later snapshot has been saved.
  const std::string& last_failure() const { return last_failure_; }

 private:
  void on_finished(const v1::Snapshot& header, const Result<v1::Snapshot>& outcome, Duration took);
  void on_loss(const v1::Loss& loss);

  v1::Counters counters_;
  std::string last_failure_;
  std::vector<std::weak_ptr<std::function<void(const v1::Event&)>>> listeners_;
};

}  // namespace itrace
