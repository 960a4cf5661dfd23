#include "lib/pt/step_writer.h"

#include <algorithm>
#include <utility>

namespace itrace::decode {

void StepWriter::begin(const Thread& thread, const Step& step) {
  work_.slices.push_back({&thread, static_cast<std::uint32_t>(size()), 0});
  add(step);
  open_ = true;
}

void StepWriter::end(const Step& step) {
  add(step);
  work_.slices.back().end = static_cast<std::uint32_t>(size());
  spread_times(work_.slices.back());
  open_ = false;
}

void StepWriter::gap(const Thread& thread, Time time, Gap::Reason reason, std::string detail) {
  if (!open_) {
    const auto& slices = work_.slices;
    if (!slices.empty() && slices.back().thread == &thread &&
        work_.steps.back().kind == Step::Kind::kGap) {
      return;
    }
    work_.slices.push_back({&thread, static_cast<std::uint32_t>(size()), 0});
  }
  end({.time = time, .to = work_.gaps.size(), .kind = Step::Kind::kGap});
  work_.gaps.push_back({&thread, time, reason, std::move(detail)});
}

// Many steps pass between two timing packets. Each is placed by the instructions before it.
void StepWriter::spread_times(const DecodedChunk::Slice& slice) {
  const std::span<Step> steps{work_.steps.data() + slice.first, slice.end - slice.first};
  std::size_t known = 0;
  for (std::size_t next = 1; next < steps.size(); ++next) {
    const Step& first = steps[known];
    const Step& last = steps[next];
    if (last.time == first.time) continue;
    const double pace = static_cast<double>(std::min<Time>(last.time - first.time, kForever / 4)) /
                        std::max(last.instructions - first.instructions, 1U);
    for (Step& step : steps.subspan(known + 1, next - known - 1)) {
      step.time += static_cast<Time>(pace * (step.instructions - first.instructions));
    }
    known = next;
  }
}

DecodedChunk StepWriter::take(bool timed) {
  DecodedChunk result = std::exchange(work_, {});
  result.timed = timed;
  work_.steps.reserve(result.steps.size() * 5 / 4);
  work_.addresses.reserve(result.addresses.size() * 5 / 4);
  instructions_ = 0;
  return result;
}

}  // namespace itrace::decode
