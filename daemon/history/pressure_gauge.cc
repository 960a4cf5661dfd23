#include "daemon/history/pressure_gauge.h"

#include "daemon/config/config.h"
#include "lib/base/fd.h"
#include "lib/base/text.h"

namespace itrace {

// "some avg10=0.00 avg60=0.00 avg300=0.00 total=1234", in microseconds.
std::vector<double> PressureGauge::read(std::uint64_t now_ns) {
  const std::uint64_t then = std::exchange(time_ns_, now_ns);
  std::vector<double> shares;
  for (std::size_t index = 0; index < kResources.size(); ++index) {
    const std::string text =
        read_file(std::string{"/proc/pressure/"} + kResources.at(index)).value_or("");
    const std::string_view line = std::string_view{text}.substr(0, text.find('\n'));
    const auto total = parse_number<std::uint64_t>(line.substr(line.rfind('=') + 1));
    if (!total) return {};
    const std::uint64_t lacked = *total - std::exchange(totals_.at(index), *total);
    if (then != 0 && then < now_ns)
      shares.push_back(100 * 1000 * static_cast<double>(lacked) /
                       static_cast<double>(now_ns - then));
  }
  return shares;
}

}  // namespace itrace
