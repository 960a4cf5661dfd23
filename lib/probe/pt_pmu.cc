#include "lib/probe/pt_pmu.h"

#include <bit>

#include "lib/base/text.h"
#include "lib/perf/format.h"
#include "lib/probe/machine.h"

namespace itrace {
namespace {

// Like perf: a PSB about every 16 KiB, and an MTC every 8 crystal ticks.
constexpr int kWantedPeriod = 3;

class PmuFiles {
 public:
  explicit PmuFiles(std::string dir) : dir_(std::move(dir)) {}

  std::string text(const std::string& name) const { return read_line(dir_ + "/" + name); }
  std::uint64_t number(const std::string& name) const {
    return parse_number<std::uint64_t>(text(name)).value_or(0);
  }
  // Capabilities are hex without a prefix.
  std::uint64_t capability(const std::string& name) const {
    return parse_number<std::uint64_t>(text("caps/" + name), 16).value_or(0);
  }

  // The bits of "config:9" or "config:14-17". The driver lists terms that the CPU lacks too.
  std::uint64_t mask(const std::string& term) const {
    const std::string format = text("format/" + term);
    if (!format.starts_with("config:")) return 0;
    const auto ends = split(std::string_view{format}.substr(7), '-');
    if (ends.empty()) return 0;
    const unsigned low = parse_number<unsigned>(ends.front()).value_or(64);
    const unsigned high = parse_number<unsigned>(ends.back()).value_or(64);
    if (low > high || high > 63) return 0;
    return (~std::uint64_t{0} >> (63 - high)) & (~std::uint64_t{0} << low);
  }

  // `term` set to the allowed value nearest the wanted one, preferring smaller values.
  std::uint64_t period(const std::string& term, std::uint64_t allowed) const {
    const std::uint64_t bits = mask(term);
    if (allowed == 0 || bits == 0) return 0;
    const std::uint64_t small = allowed & ((2U << kWantedPeriod) - 1);
    const int value = small != 0 ? 63 - std::countl_zero(small) : std::countr_zero(allowed);
    return (static_cast<std::uint64_t>(value) << std::countr_zero(bits)) & bits;
  }

 private:
  std::string dir_;
};

}  // namespace

Result<PtPmu> PtPmu::discover(const std::string& dir) {
  const PmuFiles files{dir};
  PtPmu pmu;
  pmu.type_ = static_cast<std::uint32_t>(files.number("type"));
  if (pmu.type_ == 0) {
    return fail(ENOENT, "this machine has no Intel PT",
                "it needs an Intel CPU from Broadwell on, and most hypervisors hide it");
  }
  pmu.config_ = files.mask("tsc");
  // Drivers that have these two refuse one without the other; older ones always trace branches.
  if (files.mask("pt") != 0) pmu.config_ |= files.mask("pt") | files.mask("branch");
  if (files.capability("mtc") != 0 && files.capability("mtc_periods") != 0) {
    pmu.config_ |= files.mask("mtc") | files.period("mtc_period", files.capability("mtc_periods"));
  }
  if (files.capability("psb_cyc") != 0) {
    pmu.config_ |= files.period("psb_period", files.capability("psb_periods"));
    pmu.cycle_config_ = files.mask("cyc");
  }
  pmu.host_only_ = read_line("/sys/module/kvm_intel/parameters/pt_mode") == "1";

  const std::string ratio = files.text("tsc_art_ratio");
  auto parts = split(ratio, ':');
  parts.resize(2);
  constexpr std::uint64_t kCpuWideSwitches = 3;
  pmu.info_ = {pmu.type_,
               0,
               0,
               0,
               0,  // The time conversion.
               files.mask("tsc"),
               files.mask("noretcomp"),
               kCpuWideSwitches,
               1,  // Snapshot mode.
               1,  // A ring for each CPU.
               files.mask("mtc"),
               files.mask("mtc_period"),
               parse_number<std::uint64_t>(parts[0]).value_or(0),
               parse_number<std::uint64_t>(parts[1]).value_or(0),
               files.mask("cyc"),
               files.number("max_nonturbo_ratio"),
               0,  // No address filter.
               files.capability("event_trace")};
  return pmu;
}

perf_event_attr PtPmu::attr(bool cycle_accurate) const {
  perf_event_attr attr = base_attr(type_, config_ | (cycle_accurate ? cycle_config_ : 0));
  attr.exclude_kernel = 1;
  attr.exclude_hv = 1;
  attr.exclude_guest = host_only_;
  return attr;
}

std::vector<std::uint64_t> PtPmu::auxtrace_info(const TimeConversion& time) const {
  std::vector<std::uint64_t> words = info_;
  words[kPtTimeShift] = time.shift;
  words[kPtTimeMultiplier] = time.multiplier;
  words[kPtTimeZero] = time.zero;
  words[kPtHasTimeZero] = time.valid ? 1 : 0;
  return words;
}

}  // namespace itrace
