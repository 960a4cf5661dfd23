// The CPUs and the PMU of a made-up machine.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "daemon/rings/layout.h"
#include "lib/probe/pt_pmu.h"

namespace itrace {

inline Cpus many_cpus(int count) {
  Cpus cpus;
  for (int cpu = 0; cpu < count; ++cpu) cpus.online.push_back(cpu);
  cpus.present = cpus.online;
  return cpus;
}

// A sysfs folder like the driver's, with these capabilities.
inline Result<PtPmu> pmu_with(const std::map<std::string, std::string>& capabilities) {
  const std::filesystem::path dir = testing::TempDir() + "pmu" + std::to_string(::getpid());
  std::filesystem::create_directories(dir / "format");
  std::filesystem::create_directories(dir / "caps");
  std::ofstream{dir / "type"} << "8\n";
  std::ofstream{dir / "tsc_art_ratio"} << "300:2\n";
  for (const auto& [name, bits] : std::map<std::string, std::string>{{"pt", "0"},
                                                                     {"cyc", "1"},
                                                                     {"mtc", "9"},
                                                                     {"tsc", "10"},
                                                                     {"noretcomp", "11"},
                                                                     {"branch", "13"},
                                                                     {"mtc_period", "14-17"},
                                                                     {"psb_period", "24-27"}}) {
    std::ofstream{dir / "format" / name} << "config:" << bits << "\n";
  }
  for (const auto& [name, value] : capabilities)
    std::ofstream{dir / "caps" / name} << value << "\n";
  auto pmu = PtPmu::discover(dir);
  std::filesystem::remove_all(dir);
  return pmu;
}

}  // namespace itrace
