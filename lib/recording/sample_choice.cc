#include "lib/recording/sample_choice.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "lib/base/text.h"

namespace itrace::decode {

SampleChoice::SampleChoice(const Recording& recording, Use use) : recording_(recording) {
  const auto first = std::find_if(recording.samples.begin(), recording.samples.end(),
                                  [](const Sample& sample) { return sample.event->profile; });
  const bool profiled = first != recording.samples.end();
  for (const EventType& event : recording.events) {
    if (profiled ? event.profile && (use != Use::kChart || event.name == first->event->name)
                 : use == Use::kCount && recording.traces.empty()) {
      events_.insert(&event);
    }
  }
}

std::vector<std::string> SampleChoice::left_out(const Filter& filter) const {
  std::map<std::string_view, std::size_t> counts;
  for (const Sample& sample : recording_.samples) {
    if (!takes(sample) && filter.wants(sample)) ++counts[sample.event->name];
  }
  std::vector<std::string> sentences;
  sentences.reserve(counts.size());
  for (const auto& [event, count] : counts) {
    sentences.push_back(fmt::format("The samples of {} are left out ({}); perf script lists them.",
                                    printable(event), count));
  }
  return sentences;
}

}  // namespace itrace::decode
