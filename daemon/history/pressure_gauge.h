// The machine's pressure, from one reading to the next.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace itrace {

class PressureGauge {
 public:
  // In percent, for each of kResources. Empty the first time, and if the kernel keeps none.
  std::vector<double> read(std::uint64_t now_ns);

 private:
  std::uint64_t time_ns_ = 0;
  std::array<std::uint64_t, 3> totals_{};
};

}  // namespace itrace
