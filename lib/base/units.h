// Sizes, durations and CPU lists, as people type and read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "lib/base/error.h"

namespace itrace {

using Duration = std::chrono::nanoseconds;

inline constexpr std::uint64_t kKiB = 1024;
inline constexpr std::uint64_t kMiB = 1024 * kKiB;
inline constexpr std::uint64_t kGiB = 1024 * kMiB;
inline constexpr int kMaxCpus = 8192;

// "4194304", "4M", "4MiB", "4 MB" and "0.5g". Every prefix is a power of 1024.
Result<std::uint64_t> parse_size(std::string_view text);
// "4.0 MiB"
std::string format_size(std::uint64_t bytes);

// "250ms", "1.5s", "1h 30min" and "14d". Only "0" needs no unit.
Result<Duration> parse_duration(std::string_view text);
// "12.3 ms"
std::string format_duration(Duration duration);

// "0-3,8", as in sysfs. The result is sorted, without repeats; blank text gives no CPUs.
Result<std::vector<int>> parse_cpu_list(std::string_view text);
std::string format_cpu_list(const std::vector<int>& cpus);

std::string format_ns(std::uint64_t nanoseconds);

}  // namespace itrace
