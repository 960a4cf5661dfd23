// The rules together with their detectors. Loop thread only.
#pragma once

#include "daemon/triggers/detector.h"
#include "itrace/v1/recorder.pb.h"

namespace itrace {

class Triggers {
 public:
  // `around.rules` are `rules`.
  Triggers(Rules& rules, const Surroundings& around, MakeDetector make);

  // Opens the request socket, and starts the detectors.
  Result<> start(const std::string& runtime_dir);
  void configure(const std::map<std::string, TriggerConfig>& triggers);
  // The set of CPUs, or anything else that a detector relies on, may have changed.
  void rearm();
  void tick();
  void add(TriggerConfig config, const Detector::Done& done);
  Result<> remove(const std::string& name);

  v1::ListTriggersResponse list() const;
  void describe(v1::Status& status) const;

 private:
  Detector& detector_of(const Rule& rule) const;
  void prune();

  Rules& rules_;
  const Surroundings around_;
  std::vector<std::unique_ptr<Detector>> detectors_;  // By kind.
  std::unique_ptr<RequestSocket> socket_;
};

}  // namespace itrace
