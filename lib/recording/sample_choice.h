// Which events' samples a view of a recording is made of. Those of different kinds do not add up.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "lib/recording/filter.h"

namespace itrace::decode {

class SampleChoice {
 public:
  enum class Use : std::uint8_t {
    kProfile,  // Every event that says where time went.
    kChart,    // The first of those.
    kCount,    // As kProfile, but any event in a recording that has nothing better.
  };

  SampleChoice(const Recording& recording, Use use);

  bool empty() const { return events_.empty(); }
  bool takes(const Sample& sample) const { return events_.contains(sample.event); }
  // A printable sentence for each other event that has samples within `filter`.
  std::vector<std::string> left_out(const Filter& filter) const;

 private:
  const Recording& recording_;
  std::set<const EventType*> events_;
};

}  // namespace itrace::decode
